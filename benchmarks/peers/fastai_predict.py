"""fastai's `get_preds` on files. Usage: fastai_predict.py PHOTOS.csv TIMM_NAME OUT"""

import sys
import time
from pathlib import Path

import pandas as pd
from fastai.vision.all import ImageDataLoaders, Resize, vision_learner

photos = pd.read_csv(sys.argv[1], dtype=str)
loaders = ImageDataLoaders.from_df(
    photos, path="/", fn_col="path", label_col="label", item_tfms=Resize(224)
)
size = {"img_size": 224} if "vit" in sys.argv[2] else {}
learner = vision_learner(loaders, sys.argv[2], **size)
with learner.no_bar():
    started = time.perf_counter()
    learner.get_preds(dl=loaders.test_dl(photos))
Path(sys.argv[3]).write_text(str(time.perf_counter() - started))
