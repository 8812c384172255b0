"""Libraries that make arrays in native code give the right result at the limit, or raise."""

import pickle
from collections import Counter

import numpy as np
import pytest

import inferpool
from support.hooked import in_new_process
from support.refusal_sweep import sweep

pytestmark = pytest.mark.large


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def photo():
    return np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)


def sweep_all(operations, freeze=pickle.dumps):
    inferpool.install("numpy")
    return sum((sweep(name, call, freeze) for name, call in operations.items()), Counter())


@in_new_process
def test_scipy():
    from scipy import fft, interpolate, linalg, ndimage, signal, sparse, spatial, special, stats

    tall, square, line = noise(130, 100), noise(100, 100), noise(10_000)
    points, steps = noise(5000, 2), np.arange(10_000.0)
    outcomes = sweep_all(
        {
            "lu": lambda: linalg.lu(tall, permute_l=True),
            "lu with a permutation": lambda: linalg.lu(tall.T),
            "qr": lambda: linalg.qr(tall),
            "svd": lambda: linalg.svd(tall),
            "solve": lambda: linalg.solve(square, square.T),
            "expm": lambda: linalg.expm(square),
            "dct": lambda: fft.dctn(square),
            "spline": lambda: interpolate.make_interp_spline(steps, line)(steps + 0.5),
            "zoom": lambda: ndimage.zoom(square, 1.5),
            "label": lambda: ndimage.label(np.tile(square, (2, 2)) > 0),
            "median filter": lambda: ndimage.median_filter(line, 5),
            "lfilter": lambda: signal.lfilter([1, 2], [1, 0.5], line[::-1]),
            "convolve2d": lambda: signal.convolve2d(square.T, square[:3, :3]),
            "medfilt2d": lambda: signal.medfilt2d(square.T),
            "peaks": lambda: signal.find_peaks(np.tile(line, 3), prominence=0.1),
            "sparse product": lambda: (sparse.csr_array(square) @ sparse.csc_array(square)).data,
            "paths": lambda: sparse.csgraph.shortest_path(abs(square)),
            "neighbours": lambda: spatial.KDTree(points).query(points, 2),
            "delaunay": lambda: spatial.Delaunay(points[:3000]).simplices,
            "cdist": lambda: spatial.distance.cdist(tall, square),
            "softmax": lambda: special.softmax(special.erf(square)),
            "ranks": lambda: stats.rankdata(line),
        }
    )
    assert outcomes["raised"] > 0
    assert outcomes["overdrew"] > 0


@in_new_process
def test_scikit_learn():
    from sklearn import cluster, decomposition, linear_model, neighbors, preprocessing, svm, tree
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # sums over threads come in any order
    rows, long = noise(300, 30), noise(9000, 2)
    labels = rows[:, 0] > 0
    outcomes = sweep_all(
        {
            "k-means": lambda: cluster.KMeans(2, max_iter=2, random_state=0).fit_predict(long),
            "pca": lambda: decomposition.PCA(svd_solver="full").fit_transform(rows),
            "lasso": lambda: linear_model.Lasso(0.1).fit(long, long[:, 0]).predict(long),
            "neighbours": lambda: neighbors.NearestNeighbors().fit(long[:99]).kneighbors(long),
            "scaler": lambda: preprocessing.StandardScaler().fit_transform(rows),
            "svm": lambda: svm.SVC(C=0.01).fit(rows, labels).decision_function(rows),
            "tree": lambda: (
                tree.DecisionTreeRegressor(max_depth=3, random_state=0)
                .fit(long, long[:, 0])
                .predict(long)
            ),
        }
    )
    assert outcomes["raised"] > 0
    assert outcomes["overdrew"] > 0


@in_new_process
def test_pandas():
    import io

    import pandas as pd

    def table():
        return pd.DataFrame({"key": np.arange(9000) % 50, "value": noise(9000)})

    text = table().to_csv()
    outcomes = sweep_all(
        {
            "groups": lambda: table().groupby("key").value.transform("median"),
            "merge": lambda: table().merge(table()[:50], on="key"),
            "sort": lambda: table().sort_values(["key", "value"]),
            "rolling": lambda: table().value.rolling(9).median(),
            "rank": lambda: table().rank(),
            "unique": lambda: table().value.drop_duplicates(),
            "apply": lambda: table().key.map(str).str.len(),
            "dates": lambda: pd.to_datetime(table().key, unit="D").dt.dayofyear,
            "csv": lambda: pd.read_csv(io.StringIO(text)),
            "json": lambda: pd.Series([table().to_json()]),
        },
        freeze=lambda result: repr(result.to_numpy().tolist()),
    )
    assert outcomes["raised"] > 0
    assert outcomes["overdrew"] > 0


@in_new_process
def test_opencv():
    import cv2

    image = photo()
    encoded = cv2.imencode(".bmp", image)[1]
    outcomes = sweep_all(
        {
            "resize": lambda: cv2.resize(image, (400, 400)),
            "strided input": lambda: cv2.cvtColor(image[:, ::-1], cv2.COLOR_BGR2GRAY),
            "blur": lambda: cv2.GaussianBlur(image, (5, 5), 1),
            "edges": lambda: cv2.Canny(image, 50, 150),
            "split": lambda: cv2.split(image),
            "encode": lambda: cv2.imencode(".bmp", image),
            "decode": lambda: cv2.imdecode(encoded, cv2.IMREAD_COLOR),
            "blob": lambda: cv2.dnn.blobFromImage(image),
        }
    )
    assert outcomes.keys() == {"overdrew"}


@in_new_process
def test_pillow():
    from PIL import Image

    image = photo()
    outcomes = sweep_all(
        {
            "to an array": lambda: np.array(Image.fromarray(image).rotate(9)),
            "from a copy": lambda: Image.fromarray(image[::-1].copy()).tobytes(),
            "as floats": lambda: np.asarray(Image.fromarray(image).convert("L"), np.float32),
        }
    )
    assert outcomes["raised"] > 0
