"use strict";
{
  const { service, processes } = JSON.parse(document.getElementById("data").textContent);
  const MIB = 2 ** 20;
  const [BLUE, NAVY, AMBER, GREY, RED] = ["#3f8fe0", "#1f4788", "#e09a1a", "#7d8798", "#cf3341"];

  // Plotly reads a few HTML tags in its labels.
  const asText = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

  const draw = (id, traces, layout, displayModeBar = false) =>
    Plotly.newPlot(
      id,
      traces,
      { font: { family: "system-ui, sans-serif", color: "#434c5c" }, ...layout },
      {
        responsive: true,
        displayModeBar,
        modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]],
        displaylogo: false,
      },
    );

  const drawTimeline = (data) => {
    const styles = {
      live: { line: { color: BLUE, width: 1, shape: "hv" }, fill: "tozeroy" },
      resident: { line: { color: AMBER, width: 2, shape: "hv" } },
      process: { line: { color: GREY, width: 2 } },
      limit: { line: { color: RED, dash: "dash", shape: "hv" } },
      "container limit": { line: { color: RED, dash: "dot" } },
    };
    // A limit far above the curves would flatten them, so it is hidden until clicked in the legend.
    const highest = (curve) => curve.y.reduce((a, b) => Math.max(a, b), 0);
    const top = Math.max(highest(data.timeline.live), highest(data.timeline.process));
    const traces = Object.entries(data.timeline).map(([name, curve]) => ({
      name,
      mode: "lines",
      hovertemplate: "%{y:,.1f} MiB",
      visible: name === "container limit" && highest(curve) > 4 * top ? "legendonly" : true,
      ...curve,
      ...styles[name],
    }));
    const atPeak = { x: data.peak_seconds, y: 1, yref: "paper" };
    const layout = {
      height: 400,
      margin: { l: 84, r: 10, t: 44, b: 30 },
      hovermode: "x unified",
      legend: { orientation: "h", x: 0, y: 1.14 },
      xaxis: { ticksuffix: " s", hoverformat: ".4f", ticklabelstandoff: 6 },
      yaxis: { ticksuffix: " MiB", rangemode: "tozero", tickformat: ",~f", ticklabelstandoff: 6 },
      shapes: [{ type: "line", x0: atPeak.x, x1: atPeak.x, y0: 0, y1: 1, yref: "paper",
                 line: { color: NAVY, width: 1, dash: "dot" } }],
      annotations: [{ ...atPeak, text: "peak", showarrow: false, yanchor: "bottom" }],
    };
    draw("timeline", traces, layout, true);
  };

  const drawSplit = (data) => {
    const traces = data.split.map(([name, bytes], index) => ({
      name,
      type: "bar",
      orientation: "h",
      x: [bytes / MIB],
      marker: { color: [NAVY, BLUE, AMBER, GREY][index] },
      hovertemplate: "%{x:,.1f} MiB",
    }));
    draw("split", traces, {
      height: 90,
      barmode: "stack",
      margin: { l: 0, r: 0, t: 0, b: 30 },
      legend: { orientation: "h", traceorder: "normal", x: 0, y: 0 },
      xaxis: { visible: false, fixedrange: true },
      yaxis: { visible: false, fixedrange: true },
    });
  };

  const drawBlocks = (data) => {
    const { blocks } = data;
    const rows = blocks.map((_, row) => row);
    const place = (block) => (block.layer ?? (block.line ?? "").split("/").pop()).slice(-48);
    const trace = {
      type: "bar",
      orientation: "h",
      x: blocks.map((block) => block.bytes / MIB),
      y: rows,
      hovertext: blocks.map((block) => asText(block.request ?? "")),
      hovertemplate: "%{x:,.2f} MiB %{hovertext}<extra></extra>",
      marker: { color: blocks.map((block) => (block.long_lived ? NAVY : BLUE)) },
    };
    draw("blocks", [trace], {
      height: 44 + 20 * blocks.length,
      margin: { l: 0, r: 10, t: 4, b: 36 },
      xaxis: { ticksuffix: " MiB", fixedrange: true },
      yaxis: {
        autorange: "reversed",
        automargin: true,
        fixedrange: true,
        tickvals: rows,
        ticktext: blocks.map((block) => asText(`${block.runtime} ${place(block)} `)),
      },
    });
  };

  const drawCurves = (id, seconds, curves, style) => {
    const traces = curves.map(([name, sizes], index) => ({
      name,
      x: seconds,
      y: sizes.map((size) => size / MIB),
      mode: "lines",
      hovertemplate: "%{y:,.1f} MiB",
      ...style(index),
    }));
    draw(id, traces, {
      height: 240,
      margin: { l: 70, r: 0, t: 6, b: 30 },
      hovermode: "x unified",
      xaxis: { ticksuffix: " s" },
      yaxis: { ticksuffix: " MiB", rangemode: "tozero", tickformat: ",~f" },
    });
  };

  const drawService = () => {
    const curves = [
      ["total (PSS)", service.pss_bytes],
      ["in the pools", service.pool_bytes],
      ["sum of RSS", service.rss_bytes],
    ];
    drawCurves("service", service.seconds, curves, (index) => ({
      line: { color: [NAVY, AMBER, GREY][index], shape: "hv", dash: index === 2 ? "dot" : "solid" },
    }));
  };

  const show = (row) => {
    const [data, place] = [processes[row], document.getElementById("process")];
    place.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    place.replaceChildren(document.querySelectorAll("template")[row].content.cloneNode(true));
    drawTimeline(data);
    drawSplit(data);
    if (document.getElementById("outside")) {
      drawCurves("outside", data.survey_seconds, data.outside, () => ({
        stackgroup: "all",
        line: { width: 0.5 },
      }));
    }
    if (data.blocks.length) drawBlocks(data);
  };

  const choice = document.getElementById("choice");
  choice.addEventListener("change", () => show(choice.selectedIndex));
  show(choice.selectedIndex);
  if (service) drawService();
}
