"""The sealed parts of a step: what the coordinator sends, what a party answers, and what both work out from them.

| Phase | The coordinator sends | A party answers |
| --- | --- | --- |
| enrol | | Its enrolment |
| deal | The group | Its dealing |
| update | The group, the dealings and the tensors | Its masked update |
| confirm | The group and the survivors. Skipped if every dealer survived | Its signature |
| reveal | The next group, the survivors and their signatures | Its shares, and its dealing for the next round |

Where the parties trust the coordinator there are only the first and the third, and updates are not masked.
"""

from collections.abc import Mapping

import msgspec

from purveyor.models.federated.masking import Group, least_threshold
from purveyor.schemas.federation import Enrolment, Plan


class Instruction(msgspec.Struct, omit_defaults=True):
    group: list[bytes] = []  # the enrolments, as their parties signed them
    tensors: bytes = b""
    dealings: dict[str, bytes] = {}
    survivors: list[str] = []
    signatures: dict[str, bytes] = {}


class Answer(msgspec.Struct, omit_defaults=True):
    masked: bytes = b""  # 32-bit words
    rows: int = 0
    values: bytes = b""  # 32-bit floats, where the update is not masked
    signature: bytes = b""
    shares: bytes = b""
    dealing: bytes = b""


def group_of(enrolments: Mapping[str, Enrolment], plan: Plan) -> Group:
    """Its threshold is the fewest parties in any sum, so it is at least every member's quorum."""
    least = least_threshold(len(enrolments)) if plan.aggregation == "secure" else 1
    threshold = max([least, *(each.quorum for each in enrolments.values())])
    return Group({name: each.key for name, each in enrolments.items()}, threshold)


def broadcast(run: str, round: int, plan: Plan, tensors: bytes) -> bytes:
    """What all parties must have been sent for their masks to cancel."""
    return f"{run}\0{round}\0{plan.model_dump_json()}\0".encode() + tensors
