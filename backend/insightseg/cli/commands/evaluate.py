from pathlib import Path
from typing import Annotated

import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def evaluate(
    images: options.Images,
    annotations: options.Annotations,
    guidelines: options.Guidelines = None,
    labels: options.SomeLabels = None,
    complete: options.Complete = False,
    out: Annotated[Path, typer.Option(help="The page. The figures go beside it, as .json.")] = Path("evaluation.html"),
    shuffles: Annotated[int, typer.Option(min=1, max=100, help="In how many random orders to replay the set.")] = 3,
    limit: Annotated[int | None, typer.Option(min=2, help="Use a random sample of this many images.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the sample, the orders and the intervals.")] = 0,
    vlm: options.Vlm = None,
    refine: options.Refine = False,
    unattended: Annotated[
        bool, typer.Option("--unattended", help="With --refine: only the Supervisor teaches, as in the paper.")
    ] = False,
) -> None:
    """Replay a labelled set with and without memory, and report the difference. No stored memory is touched."""
    from insightseg.batch import evaluating
    from insightseg.batch.dataset import distinct, read_dataset
    from insightseg.batch.running import Failures
    from insightseg.batch.workbench import workbench
    from insightseg_core.errors import InputError
    from insightseg_core.evaluation.replay import MEMORY_NAME, Plan

    if unattended and not refine:
        raise InputError("--unattended needs --refine, or nothing would teach")
    evaluating.check_report(out)
    failures = Failures()
    dataset = read_dataset(images, annotations, failures, complete=complete, labels=labels)
    policy = dataset.policy(labels, guidelines)
    with workbench(MEMORY_NAME, vlm, refine=refine, all_clicked=True) as bench:
        examples = distinct(evaluating.sample(dataset.examples, limit, seed), failures)
        plan = Plan(shuffles, seed, refine, unattended)
        evaluating.evaluate(bench.engine, examples, policy, plan, annotations.name, out, failures)
    failures.exit_if_any()
