"""Building cracks: FFNN, CNN, CNN-LSTM and a frozen EfficientNet-B0, with Adam and AdamW."""

from imgcls.job import main
from imgcls.models.catalog import ARCHITECTURES
from imgcls.study import Augmentation, Demo, Network, Range, Setting, Shares, Study

AUGMENTATION = Augmentation(flip=True, rotation=5, zoom=0.05, shift=0.05, brightness=0.1)
SEARCH = {
    "lr": Range(5e-5, 2e-3, log=True),
    "dropout": Range(0.2, 0.4),
    "l2": Range(1e-5, 1e-4, log=True),
}
EITHER = ("adam", "adamw")

# Name, architecture, optimisers to search (the reference's first), rate, epochs, dropout.
MODELS = [
    ("efficientnet-b0", "efficientnet-b0", EITHER, 5e-4, 6, 0.4),
    ("ffnn", "ffnn", EITHER, 1e-4, 5, 0.3),
    ("cnn-lstm", "cnn-lstm", EITHER[::-1], 5e-4, 5, 0.3),
    ("cnn-adamw", "cracks-cnn", ("adamw",), 5e-4, 10, 0.3),
    ("cnn-adam", "cracks-cnn", ("adam",), 5e-4, 30, 0.3),
]

STUDY = Study(
    name="cracks",
    shares=Shares(val=0.15, test=0.15),
    demo=Demo(subject="concrete", classes=("Non Cracked", "Cracked"), photos_per_class=120),
    candidates=[
        Network(
            name=name,
            architecture=ARCHITECTURES[architecture],
            reference=Setting(
                optimizer=optimizers[0], lr=lr, epochs=epochs, dropout=dropout, l2=1e-4
            ),
            search=SEARCH | {"optimizer": optimizers},
            augmentation=AUGMENTATION,
        )
        for name, architecture, optimizers, lr, epochs, dropout in MODELS
    ],
)

if __name__ == "__main__":
    main(STUDY)
