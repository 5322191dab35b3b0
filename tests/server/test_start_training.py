"""With "Start model training on annotation submission" on, a save sends what the button sends."""

from insightseg.jobs.model import PENDING, JobFilter
from tests.support.label_studio import eventually


def test_a_save_does_not_pass_the_vlm_allowance_and_the_button_does(team, start, vlm):
    old, new = team.add_scenes(2)
    team.correct(old)
    team.studio.call("PATCH", f"/api/projects/{team.project}/", json={"start_training_on_annotation_update": True})
    backend = start(vlm="openai:x", vlm_role="analyzer", background_vlm_images=0)
    team.connect(backend)

    def learned():
        return sorted(int(origin.task) for origin in backend.memory(team.project).origins().values())

    def rest():
        """The older annotation's job may wait for tomorrow."""
        eventually(
            lambda: all("used up" in job.outcome for job in backend.context.queue.find(JobFilter(states=PENDING)))
        )

    eventually(lambda: any("used up" in job.outcome for job in backend.context.queue.find(JobFilter())))
    team.correct(new)
    rest()
    assert learned() == [new]
    team.start_training()
    eventually(lambda: learned() == [old, new])
