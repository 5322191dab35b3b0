"""A project in real Label Studio, and what its annotators do."""

from tests.server.messages import CONFIG, WANTED, boxes, drawn, scene
from tests.support.label_studio import data_url


class Team:
    def __init__(self, studio, **options):
        self.studio = studio
        self.project = studio.create_project(config=CONFIG, **options)

    def add(self, *images):
        return self.studio.import_tasks(self.project, [{"image": data_url(image)} for image in images])

    def add_scenes(self, count):
        return self.add(*map(scene, range(count)))

    def connect(self, backend):
        self.studio.connect(self.project, backend.url)

    def correct(self, task):
        """Submit a scene without its unwanted region, and return the annotation's id."""
        return self.studio.annotate(task, drawn(WANTED))["id"]

    def next_task(self):
        """What the label stream opens."""
        return self.studio.call("GET", f"/api/projects/{self.project}/next/")

    def retrieve_predictions(self):
        params = {"id": "retrieve_tasks_predictions", "project": self.project}
        self.studio.call(
            "POST",
            "/api/dm/actions/",
            timeout=900,
            params=params,
            json={"selectedItems": {"all": True, "excluded": []}},
        )

    def start_training(self):
        (backend,) = self.studio.call("GET", "/api/ml/", params={"project": self.project})
        with self.studio.client.stream("POST", f"/api/ml/{backend['id']}/train", json={}) as response:
            assert response.status_code == 200

    def mute_webhook(self):
        (webhook,) = self.studio.call("GET", "/api/webhooks/", params={"project": self.project})
        self.studio.call("PATCH", f"/api/webhooks/{webhook['id']}/", json={"is_active": False})

    def predictions(self):
        """For each task, the boxes of each of its predictions, oldest first."""
        tasks = self.studio.client.tasks(self.project)
        return {task.id: [boxes(p.result) for p in sorted(task.predictions, key=lambda p: p.id)] for task in tasks}

    def total_predictions(self):
        return self.studio.call("GET", f"/api/projects/{self.project}/")["total_predictions_number"]
