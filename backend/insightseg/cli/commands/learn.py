import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def learn(
    images: options.Images,
    annotations: options.Annotations,
    guidelines: options.Guidelines = None,
    labels: options.SomeLabels = None,
    complete: options.Complete = False,
    memory: options.MemoryName = "default",
    vlm: options.Vlm = None,
) -> None:
    """Learn from finished labels, as if an annotator had corrected each prediction into them."""
    from insightseg.batch import learning
    from insightseg.batch.dataset import distinct, read_dataset
    from insightseg.batch.running import Failures
    from insightseg.batch.workbench import workbench

    failures = Failures()
    dataset = read_dataset(images, annotations, failures, complete=complete, labels=labels)
    with workbench(memory, vlm) as bench:
        dataset = dataset.with_renames(bench.memory.controls(), labels)
        policy = dataset.policy(labels, guidelines)
        learning.learn(bench, distinct(dataset.examples, failures), policy, failures)
        bench.report_rules(policy)
    failures.exit_if_any()
