"""A Keras 3 model as a base, on any backend: `KERAS_BACKEND=jax python examples/with_keras.py`."""

import keras
import toy_drift

import patching_jax as pj

keras.utils.set_random_seed(0)
inputs = keras.Input((toy_drift.SENSORS,))
hidden = keras.layers.Dense(12, "tanh", name="hidden")(inputs)
model = keras.Model(inputs, keras.layers.Dense(toy_drift.CLASSES, "softmax")(hidden))
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(toy_drift.X_TRAIN, toy_drift.Y_TRAIN, batch_size=60, epochs=5, verbose=0)

tapped = keras.Model(model.input, [model.output, model.get_layer("hidden").output])
patcher = toy_drift.repair(pj.from_function(tapped.predict_on_batch))
