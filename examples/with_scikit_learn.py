"""A scikit-learn pipeline as a base. What goes into its last step serves as the features."""

import toy_drift
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import patching_jax as pj

model = make_pipeline(StandardScaler(), RandomForestClassifier(20, random_state=0))
model.fit(toy_drift.X_TRAIN, toy_drift.Y_TRAIN)

base = pj.from_function(lambda x: (model.predict_proba(x), model[:-1].transform(x)))
patcher = toy_drift.repair(base)
