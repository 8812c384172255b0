"""A scaled, reduced and fitted classifier, and a forest grown on two threads."""

from zlib import crc32

from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

features, labels = make_classification(60_000, 100, random_state=5)
model = make_pipeline(StandardScaler(), PCA(20, random_state=5), LogisticRegression())
print(crc32(model.fit(features, labels).predict_proba(features).tobytes()))
forest = RandomForestClassifier(8, max_depth=5, n_jobs=2, random_state=5)
print(forest.fit(features[:5000], labels[:5000]).feature_importances_.tolist())
