// usage: node host.js MODEL WORKERS ROWS [OPTIONS]. Each worker runs a session of its own, four times.
const { createHash } = require("node:crypto");
const { writeSync } = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");
const ort = require("onnxruntime-node");

const [model, workers, rows, options] = process.argv.slice(2);

async function serve() {
  ort.env.logLevel = "fatal";
  const settings = { intraOpNumThreads: 1, logSeverityLevel: 4, ...JSON.parse(options ?? "{}") };
  const session = await ort.InferenceSession.create(model, settings);
  const x = new ort.Tensor(new Float32Array(rows * 64).map((_, n) => (n % 13) / 7), [+rows, 64]);
  for (let i = 0; i < 4; i++) {
    const result = await session.run({ x }).then(
      ({ y }) => ({ digest: createHash("sha256").update(y.data).digest("hex") }),
      (error) => ({ error: error.message }),
    );
    writeSync(1, JSON.stringify(result) + "\n");
  }
}

if (isMainThread && workers > 1) {
  for (let i = 0; i < workers; i++) new Worker(__filename, { argv: process.argv.slice(2) });
} else {
  serve();
}
