"""Car or bike: KNN, random forest, SVM and four CNNs, each plain and augmented."""

from imgcls.job import main
from imgcls.models.architecture import FLATTEN, Architecture
from imgcls.models.catalog import ARCHITECTURES
from imgcls.study import Augmentation, Demo, Estimator, Network, Range, Setting, Shares, Study

AUGMENTATION = Augmentation(flip=True, blur=0.5, noise=0.05, random_order=True)
VARIANTS = {"": None, "-augmented": AUGMENTATION}

PIXELS = Architecture(size=64, grey=True, layers=(FLATTEN,))
COMPONENTS = (None, 1, 50, 100, 250, 500, 1000, 2400)
# Family: its grid, and its published best.
CLASSICAL = {
    "knn": ({"k": range(5, 38, 2)}, {"k": 5}),
    "forest": ({"trees": (10, 20, 50, 100, 150)}, {"trees": 50}),
    "svm": (
        {"kernel": ("linear", "poly", "rbf", "sigmoid"), "C": (1, 10)},
        {"kernel": "rbf", "C": 1},
    ),
}

ESTIMATORS = [
    Estimator(
        name=family + suffix,
        family=family,
        features=PIXELS,
        grid=grid,
        components=COMPONENTS,
        reference=reference,
        augmentation=augmentation,
    )
    for family, (grid, reference) in CLASSICAL.items()
    for suffix, augmentation in VARIANTS.items()
]
NETWORKS = [
    Network(
        name=name + suffix,
        architecture=ARCHITECTURES[name],
        reference=Setting(lr=1e-3, l2=1e-6, epochs=12, schedule="cosine"),
        search={
            "lr": Range(5e-4, 5e-3, log=True),
            "dropout": Range(0.0, 0.5),
            "l2": Range(1e-6, 1e-3, log=True),
            "optimizer": ("adam", "adamw"),
        },
        augmentation=augmentation,
    )
    for name in ("cnn-1", "cnn-2", "cnn-3", "cnn-4")
    for suffix, augmentation in VARIANTS.items()
]

STUDY = Study(
    name="car-bike",
    shares=Shares(val=0.2, test=0.2),
    demo=Demo(subject="vehicles", classes=("Car", "Bike"), photos_per_class=120, budget="5m"),
    candidates=[*ESTIMATORS, *NETWORKS],
)

if __name__ == "__main__":
    main(STUDY)
