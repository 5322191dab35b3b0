"""`python -m tests.memory.freeze` adds the present format to `formats/`: a database, and what it must read as."""

import gzip
import hashlib
import json
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import MetaData, func, insert, select, text

from insightseg.service.overview import failed_jobs, projects_of, waiting_jobs
from insightseg.service.schema import migrate
from insightseg_core.data.arrays import unpack
from insightseg_core.memory import schema
from insightseg_core.memory.database import FILE_NAME, Database
from insightseg_core.memory.memory import Memory
from tests.memory.making import picture
from tests.memory.sample import attach_project, fill, note_served

FORMATS = Path(__file__).parent / "formats"
_ORIGIN = ("key", "time", "teacher", "source", "task", "ground_truth")  # what every format holds


def format_of(database):
    with migrate(database).read() as connection:
        versions = [connection.scalar(text(f"SELECT * FROM {name}")) for name in ("memory_format", "service_version")]
    return "memory-{}.service-{}".format(*versions)


_SINCE_FORMAT_1 = ("support", "limits", "written", "also")


def contents(database):
    """What users can see of the database, as JSON."""
    memory, tables = Memory(migrate(database)), MetaData()
    snapshot = memory.snapshot()
    with database.read() as connection:
        tables.reflect(connection)
        rows = {name: connection.scalar(select(func.count()).select_from(it)) for name, it in tables.tables.items()}
        stored = connection.execute(select(schema.evidence).where(schema.evidence.c.memory == memory.name))
        evidence = {(row.key, row.digest, row.part): sorted(unpack(row.data)) for row in stored}
    episodes = {key: memory.episode(key) for key in sorted(memory.origins())}
    found = {
        "rows": rows,
        "insights": [
            {name: value for name, value in vars(each).items() if name not in _SINCE_FORMAT_1}
            | {"anchors": [_digest(memory.crop(anchor.lesson)) for anchor in each.anchors]}
            for each in snapshot.insights
        ],
        "evidence": {
            each.origin.key: [evidence[each.origin.key, each.digest, part] for part in ("regions", "pixels")]
            for each in snapshot.episodes
        },
        "episodes": {
            key: [
                *(getattr(each.origin, name) for name in _ORIGIN),
                _digest(each.picture.pixels.tobytes()),
                [(edit.kind, edit.label, edit.mask.area, edit.note) for edit in each.corrections],
            ]
            for key, each in episodes.items()
        },
        "controls": memory.controls().to_json(),
        "projects": projects_of(database, memory.name),
        "jobs": [waiting_jobs(database, memory.name), [job.outcome for job in failed_jobs(database, memory.name)]],
    }
    return json.loads(json.dumps(found))


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:12]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with closing(Database.in_folder(Path(folder))) as database:
            fill(Memory(database))
            attach_project(database, "default")
            note_served(database, picture("rider").digest)
            usage = dict.fromkeys(["time", "calls", "input_tokens", "output_tokens", "cost"], 1)
            with database.write() as connection:
                names = {"memory": "default", "image": picture("rider").digest, "agent": "worker", "model": "any"}
                connection.execute(insert(schema.vlm_usage).values(**names, **usage))
            name, expected = format_of(database), contents(database)
        (FORMATS / f"{name}.db.gz").write_bytes(gzip.compress(Path(folder, FILE_NAME).read_bytes(), mtime=0))
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    (FORMATS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
