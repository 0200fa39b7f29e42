"""Bridge defects: a custom CNN against a frozen MobileNetV2."""

from imgcls.job import main
from imgcls.models.catalog import ARCHITECTURES
from imgcls.study import Augmentation, Demo, Network, Range, Setting, Shares, Study

AUGMENTATION = Augmentation(flip=True, rotation=15, zoom=0.1, shift=0.05, brightness=0.1)
SEARCH = {"lr": Range(1e-4, 5e-3, log=True), "dropout": Range(0.0, 0.5)}

STUDY = Study(
    name="bridge",
    shares=Shares(val=0.15, test=0.2),
    usual_data="multi_classifier_data/MultiClassifier",
    demo=Demo(
        subject="concrete",
        classes=("no defect", "cracks", "spalling", "efflorescence", "scaling", "general"),
        photos_per_class=100,
        image_size=64,
    ),
    candidates=[
        Network(
            name="cnn",
            architecture=ARCHITECTURES["bridge-cnn"],
            reference=Setting(lr=1e-3, dropout=0.25, epochs=30),
            search=SEARCH,
            augmentation=AUGMENTATION,
        ),
        Network(
            name="mobilenetv2",
            architecture=ARCHITECTURES["mobilenetv2"],
            reference=Setting(lr=1e-3, dropout=0.4, epochs=8),
            search=SEARCH,
            augmentation=AUGMENTATION,
        ),
    ],
)

if __name__ == "__main__":
    main(STUDY)
