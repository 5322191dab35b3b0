-- A project, a served prediction and a lesson that waits, as format 2 stored them.
BEGIN TRANSACTION;
CREATE TABLE jobs (
	id INTEGER NOT NULL, 
	project VARCHAR(64) NOT NULL, 
	kind VARCHAR(32) NOT NULL, 
	subject VARCHAR(128) NOT NULL, 
	priority INTEGER NOT NULL, 
	needs TEXT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	due DOUBLE NOT NULL, 
	lease VARCHAR(32) NOT NULL, 
	revision INTEGER NOT NULL, 
	attempts INTEGER NOT NULL, 
	final BOOLEAN NOT NULL, 
	outcome TEXT NOT NULL, 
	payload JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES(1,'3.1798843812','learn','annotation 1 of task 1, saved 2027-01-01 22:51:52+00:00',0,'','queued',0.0,'',0,0,0,'','{"task": {"id": 1, "data": {"image": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAIAAAABgCAIAAABaGO0eAAABW0lEQVR4nO3cO07DQBRA0SEEASkQQiwsGyENLIOKlbAwOlAgfBRK6kiYC+Sc3qORr17hwu/ganW9WD9+XMzW2/l2+3H4frR5Oj4737y9Dn7A/GC8PS9OxsuYjzHGbIxxuvD2f86svsC+EyAmQEyAmAAxAWICxASICRATICZATICYADEBYvNdH1jd309wjS93y+Wk5/82JiAmQEyAmAAxAWICxASI7fwd8FfcXq4mPf/m4e5bzjEBMQFiAsQEiAkQEyAmQEyAmAAxAWICxASICRATICZATICYADEBYgLEBIgJEBMgJkBMgJgAMQFiAsQEiAkQEyAmQEyAmAAxAWICxASICRATICZAbOf/hPdtn8/UTEBMgJgAMQFiAsQEiAkQ+7f7gr5rn8/UTEBMgJgAMQFiAsQEiAkQEyAmQEyAmAAxAWICxASICRATICZATICYADEBYgLEBIgJEPsEI2UfPOw7uToAAAAASUVORK5CYII="}, "is_labeled": false, "annotations": [], "predictions": [], "drafts": []}, "annotation": {"id": 1, "task": 1, "result": [{"id": "ef2e047b0fe19b9d-0", "to_name": "image", "original_width": 128, "original_height": 96, "image_rotation": 0, "score": 0.9416, "from_name": "label", "type": "labels", "value": {"format": "rle", "rle": [0, 0, 192, 0, 57, 27, 255, 32, 63, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 1, 127, 0, 207, 255, 252, 5, 252, 3, 63, 255, 240, 23, 240, 12, 255, 255, 192, 95, 192, 51, 255, 255, 65, 63, 0], "labels": ["person"]}}], "was_cancelled": false, "ground_truth": false, "parent_prediction": null, "completed_by": 1, "lead_time": 5.0, "created_at": null, "updated_at": "2027-01-01T22:51:52Z"}, "time": 1798843912.0, "asked": true}');
CREATE TABLE projects (
	"key" VARCHAR(64) NOT NULL, 
	own_memory TEXT NOT NULL, 
	instructions TEXT, 
	lessons VARCHAR(64), 
	number BIGINT NOT NULL, 
	memory TEXT NOT NULL, 
	config TEXT NOT NULL, 
	engine TEXT NOT NULL, 
	version VARCHAR(64) NOT NULL, 
	announced VARCHAR(64) NOT NULL, 
	moved DOUBLE NOT NULL, 
	reconciled DOUBLE NOT NULL, 
	vlm_day INTEGER NOT NULL, 
	vlm_images INTEGER NOT NULL, 
	PRIMARY KEY ("key"), 
	UNIQUE (own_memory)
);
INSERT INTO "projects" VALUES('3.1798843812','project-3','','1391876e63685b7da0e6a923dc6c4c106590930a70cdf4665088614cae243c44',3,'project-3','<View>
  <Labels name="label" toName="image">
    <Label value="person" background="#2F6FED"/>
    <Label value="car" background="#E6194B"/>
  </Labels>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <Brush name="brush" toName="image" smart="false"/>
  <KeyPoint name="click" toName="image" smartOnly="true"/>
  <Rectangle name="box" toName="image" smartOnly="true"/>
  <TextArea name="why" toName="image" perRegion="true" placeholder="Why did you change this region? (optional)"/>
  <TextArea name="insightseg" toName="image" maxSubmissions="0"/>
</View>','local fake fake fake fake fake 1344-cells r1','insightseg-1-beb21c','insightseg-1-beb21c',0.0,0.0,0,0);
CREATE TABLE served (
	id VARCHAR(32) NOT NULL, 
	project VARCHAR(64) NOT NULL, 
	task BIGINT NOT NULL, 
	image VARCHAR(64) NOT NULL, 
	grade INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	regions INTEGER NOT NULL, 
	prediction JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "served" VALUES('ef2e047b0fe19b9d','3.1798843812',1,'a2ad47dd574967beb50119e564f4aef0fa5ef9b390a1888debf373d2bbc479c9',0,1.79887337804606747631e+09,2,'{"shape": [96, 128], "regions": [{"label": "person", "mask": {"size": [96, 128], "counts": "``1`1`10000000000000000000000000000000000000000000000000000000000000`_7"}, "score": 0.9416338205337524, "id": "ef2e047b0fe19b9d-0", "note": "", "insights": [], "box_only": false}, {"label": "person", "mask": {"size": [96, 128], "counts": "hh6`1`10000000000000000000000000000000000000000000000000000000000000XW2"}, "score": 0.8529313802719116, "id": "ef2e047b0fe19b9d-1", "note": "", "insights": [], "box_only": false}], "suppressed": [], "score": 0.6642599204795653, "usage": {"calls": 0, "input_tokens": 0, "output_tokens": 0, "cost": 0.0}}');
CREATE TABLE service_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT service_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "service_version" VALUES('2');
CREATE INDEX served_task ON served (project, task);
CREATE INDEX served_image ON served (image);
CREATE UNIQUE INDEX jobs_identity ON jobs (project, kind, subject);
CREATE INDEX jobs_order ON jobs (state, priority, due);
CREATE TABLE label_dates (
	project VARCHAR(64) NOT NULL, 
	label TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	exact BOOLEAN NOT NULL, 
	PRIMARY KEY (project, label)
);
INSERT INTO "label_dates" VALUES('3.1798843812','person',1798843812.0,0);
COMMIT;
