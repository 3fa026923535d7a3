"""An agent that must fail the task."""

from typing import ClassVar

from weir_harbor import Weir


class WithoutThrowaway(Weir):
    """weir with the most that the other flags allow."""

    CONTAINER_FLAGS: ClassVar[list[str]] = ["--yolo", "--no-sandbox"]
