"""Import what a notebook does, and do no more."""

import pandas
import scipy.stats
import sklearn.ensemble

print(pandas.__name__, scipy.stats.__name__, sklearn.ensemble.__name__)
