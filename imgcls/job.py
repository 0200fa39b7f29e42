"""The command line of a job file."""

import os
from dataclasses import replace

from imgcls.command import FlatOptions, new_app, process_start, run_app
from imgcls.data.cache import default_cache
from imgcls.errors import ImgclsError
from imgcls.options import Options
from imgcls.process import prepare_process
from imgcls.study import Study


def main(study: Study) -> None:
    prepare_process()
    app = new_app(study.name, f"Run the {study.name} study.")

    @app.default
    def run(*, data: str | None = None, options: FlatOptions = None) -> None:
        """
        Parameters
        ----------
        data
            A folder of photos or a label file, local or s3://. Default: IMGCLS_DATA, or a demo.
        """
        started, options = process_start(), options or Options()
        from imgcls.data.demo import generate_demo
        from imgcls.search.driver import run_study

        if data == "":
            raise ImgclsError("--data is empty: name a folder or a CSV file.")
        usual = study.usual_data if study.usual_data and os.path.isdir(study.usual_data) else None
        if data := data or os.environ.get("IMGCLS_DATA") or usual:
            run_study(study, data, options, started)
        elif study.demo:
            print("No --data: using a small synthetic set. Its scores say nothing of real photos.")
            options = replace(options, budget=options.budget_or(study.demo.budget))
            run_study(
                study, generate_demo(study.demo, default_cache()), options, started, synthetic=True
            )
        else:
            raise ImgclsError("Pass --data, or set IMGCLS_DATA.")

    run_app(app)
