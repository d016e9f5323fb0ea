"""Records `kmeans-v1-seeding.zip`. Run it by its path, with release 1's checkout on `PYTHONPATH`.

It has the controller's whole log, and its outputs. That release seeded before it took another
event. One run is cancelled just after seeding, and the log ends just after the seeding of the last.
"""

import sys
import zipfile

from tests.support.kmeans import Service, blobs, point_events


def record(path):
    service, events = Service(k=6), point_events(blobs(4_260, centres=9).round(1))

    def answer_once():
        service.settle(but=[0, 1]).settle(but=[-1]).settle(but=[0, 1])

    service.send(events[:4_200]).request(id="sampled").settle()
    service.request(id="cancelled", k=7, window=300).request(id="renumbered", k=8, window=300)
    answer_once()
    service.request(action="cancel").send(events[4_200:4_220]).settle()
    service.send(events[4_220:4_240]).request(id="last", k=5, window=300)
    answer_once()
    service.send(events[4_240:]).settle(but=[0, 1])
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for log, contents in service.logs.items():
            for offset, content in enumerate(contents):
                archive.writestr(f"{log}/{offset}", content)
        service.settle()
        for topic, lines in service.outputs.items():
            archive.writestr(f"outputs/{topic}", b"\n".join(lines.values()))


if __name__ == "__main__":
    record(sys.argv[1])
