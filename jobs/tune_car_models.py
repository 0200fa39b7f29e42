"""Car models: LeNet on small, individually standardised images."""

from imgcls.job import main
from imgcls.models.catalog import ARCHITECTURES
from imgcls.study import Demo, Network, Range, Setting, Study

STUDY = Study(
    name="car-models",
    demo=Demo(
        subject="vehicles", classes=("saloon", "bike", "pickup", "coupe", "van"), budget="2m"
    ),
    candidates=[
        Network(
            name="lenet",
            architecture=ARCHITECTURES["lenet"],
            reference=Setting(
                optimizer="sgd",
                lr=0.01,
                batch_size=16,
                epochs=30,
                patience=30,
                schedule="constant",
                class_weights=False,
            ),
            search={
                "lr": Range(5e-4, 5e-2, log=True),
                "dropout": Range(0.0, 0.5),
                "l2": (0.0, 1e-4, 1e-3),
                "optimizer": ("sgd", "adam", "adamw"),
            },
        )
    ],
)

if __name__ == "__main__":
    main(STUDY)
