"""With "Start model training on annotation submission" on, a save sends what the button sends."""

from insightseg.jobs.model import jobs
from insightseg.jobs.queue import PENDING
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
        eventually(lambda: not backend.context.queue.count(PENDING & ~jobs.c.outcome.contains("used up")))

    eventually(lambda: backend.context.queue.count(jobs.c.outcome.contains("used up")))
    team.correct(new)
    rest()
    assert learned() == [new]
    team.start_training()
    eventually(lambda: learned() == [old, new])
