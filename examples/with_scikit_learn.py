"""A scikit-learn classifier as a base. A Pipeline, LightGBM or XGBoost goes the same way."""

import toy_drift
from sklearn.linear_model import LogisticRegression

import patching_jax as pj

model = LogisticRegression().fit(toy_drift.X_TRAIN, toy_drift.Y_TRAIN)

patcher = toy_drift.repair(pj.from_sklearn(model))
