"""A record of `jobs.requests`, as an entry of the scheduler's log."""

import codecs
import difflib
import hashlib
import json
import re
from typing import Any

from pydantic import ValidationError

from streams.errors import Fault, RiparianError, UnusableRecordError, quoted
from streams.events.jobs import CancelAsked, Request, Submitted, Unusable, sayable
from streams.events.jobs_public import JOB_ID_PATTERN, Job
from streams.events.rows import RejectedRecord
from streams.ingest import SourceRecord
from streams.jobs.admission import Admission
from streams.limits import MAX_JOB_BYTES
from streams.rejecting import rejected
from streams.sources.instances import parse_object


def entry_of(topic: str, partition: int, record: SourceRecord, admission: Admission) -> Request:
    """A submit that has an id fails as a job, where its sender looks. Others are dead letters."""
    value = record.value or b""

    def if_rejected(reason: str, kind: Fault = "bad_request") -> RejectedRecord:
        position, error = (topic, partition, record.offset), UnusableRecordError(reason, kind)
        return rejected(position, record.timestamp, record.key, value, error)

    try:
        fields = fields_of(value)
        name = checked_job_id(fields.get("id", record.key and record.key.decode(errors="replace")))
        action = str(fields.pop("action", "submit")).strip().lower()
        if action not in ("submit", "cancel"):
            raise UnusableRecordError('"action" is neither submit nor cancel', "bad_request")
    except UnusableRecordError as error:
        return Unusable(record=if_rejected(str(error), error.kind))
    if action == "cancel":
        return CancelAsked(record=if_rejected(f'there is no job "{name}" to cancel'), id=name)

    taken = if_rejected(f'another job has the id "{name}"')
    request = Submitted(record=taken, id=name, digest=_digest(fields | {"id": name}))
    try:
        request.job = job_of(fields | {"id": name})
        request.digest = _digest(request.job.model_dump(exclude_defaults=True))
        output = admission.admit(request.job, tune=False).output
        request.output = sayable(output.path) if output else None
        request.retries = admission.settings.job_retries
    except RiparianError as error:
        request.refusal = sayable(error)
    return request


def fields_of(value: bytes) -> dict[str, Any]:
    if len(value) > MAX_JOB_BYTES:
        raise UnusableRecordError(f"a request may have {MAX_JOB_BYTES:,} bytes", "too_large")
    fields = parse_object(value.removeprefix(codecs.BOM_UTF8))
    # Serializers write null for what is not set.
    return {name: each for name, each in fields.items() if each is not None}


def checked_job_id(name: object) -> str:
    if type(name) not in (str, int) or not re.fullmatch(JOB_ID_PATTERN, str(name)):
        raise UnusableRecordError(
            'a job needs an "id" of up to 100 letters and digits, and after the first also '
            ". _ : + or -",
            "bad_id",
        )
    return str(name)


def job_of(fields: dict[str, Any]) -> Job:
    try:
        job = Job.model_validate(fields)
    except ValidationError as error:
        problems = error.errors()
        problem = next(
            (each for each in problems if each["type"] == "extra_forbidden"), problems[0]
        )
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name.lower(), Job.model_fields, 1, 0.5)
            advice = f"Its fields are: {', '.join(Job.model_fields)}."
            advice = f'Did you mean "{close[0]}"?' if close else advice
            raise RiparianError(f"A job has no field {quoted(name)}. {advice}") from None
        if problem["type"] == "missing":
            raise RiparianError(f'The job lacks "{name}".') from None
        raise RiparianError(f'The job\'s "{name}" is not valid: {problem["msg"]}.') from None
    _check_depth(job.config)
    return job


def _check_depth(config: dict[str, Any]) -> None:
    """The job travels on as JSON, inside other events."""
    values = list(config.values())
    for _ in range(8):
        lists = [list(each.values()) if isinstance(each, dict) else each for each in values]
        values = [inner for each in lists if isinstance(each, list) for inner in each]
    if values:
        raise RiparianError("The job's config nests over 8 levels deep.")


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]
