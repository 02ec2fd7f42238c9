"""Cross-validate a linear model, then fit boosted trees and clusters to the same table."""

from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

x, y = make_classification(60_000, 50, n_informative=20, random_state=4)
linear = make_pipeline(StandardScaler(), PCA(30, random_state=4), LogisticRegression())
linear_score = cross_val_score(linear, x, y).mean()

x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=4)
trees = HistGradientBoostingClassifier(max_iter=25, random_state=4).fit(x_train, y_train)
clusters = KMeans(8, max_iter=20, random_state=4).fit(x)
print(f"{linear_score:.2f} {trees.score(x_test, y_test):.2f} {clusters.inertia_:.2g}")
