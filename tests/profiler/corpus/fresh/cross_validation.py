"""healthy: scikit-learn fits one model for each fold."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

table = np.random.default_rng(0).normal(size=(12_000, 150))
cross_val_score(make_pipeline(PCA(40), Ridge()), table, table[:, 0], cv=8)
