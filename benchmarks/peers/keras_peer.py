"""The bridge CNN in Keras with ImageDataGenerator. Usage: keras_peer.py PHOTOS.csv OUT"""

import sys
import time
from pathlib import Path

import pandas as pd
from tensorflow import keras
from tensorflow.keras import layers
from tensorflow.keras.preprocessing.image import ImageDataGenerator

photos = pd.read_csv(sys.argv[1], dtype=str)
batches = ImageDataGenerator(
    rescale=1 / 255,
    horizontal_flip=True,
    rotation_range=15,
    zoom_range=0.1,
    width_shift_range=0.05,
    height_shift_range=0.05,
    brightness_range=(0.9, 1.1),
).flow_from_dataframe(photos, x_col="path", y_col="label", target_size=(224, 224), batch_size=32)

model = keras.Sequential([keras.Input((224, 224, 3))])
for filters in (32, 64, 128, 256):
    model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
    model.add(layers.BatchNormalization())
    if filters < 256:
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
    model.add(layers.MaxPooling2D())
    model.add(layers.Dropout(0.25))
for layer in (
    layers.GlobalAveragePooling2D(),
    layers.Dense(512, activation="relu"),
    layers.BatchNormalization(),
    layers.Dropout(0.5),
    layers.Dense(photos.label.nunique(), activation="softmax"),
):
    model.add(layer)
model.compile("adam", "categorical_crossentropy")
ends = []
timer = keras.callbacks.LambdaCallback(
    on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
)
model.fit(batches, epochs=1, verbose=0, callbacks=[timer])
Path(sys.argv[2]).write_text(str(32 * (len(ends) - 2) / (ends[-1] - ends[1])))
