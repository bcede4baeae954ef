"""Settings of the `dual-consistency` method."""

from typing import Literal

from pydantic import Field

from stages.core.settings import Section


class DualConsistencySettings(Section):
    fusion: Literal["cdam", "concat", "snippet"] = "cdam"
    """How targets are fused with the snippet: "cdam", "concat", or "snippet" to omit them."""

    targets: int = Field(default=3, ge=1, le=128)
    """M: the number of top-ranked frames per snippet, whose crops are its targets."""

    sees_confidence: bool = True
    """Input each target's z (confidence / threshold) as well as its crop."""

    sees_motion: bool = True
    """With targets, also input the `scene` score: image-text backbones do not encode speed."""

    width: int = Field(default=256, ge=8, le=4096, multiple_of=8)
    """d: the dimension that features are projected to."""

    dropout: float = Field(default=0.6, ge=0, lt=1)
    """Dropout probability in the head."""

    smoothing: float = Field(default=0.05, ge=0, lt=0.5)
    """Label smoothing, which keeps scores from saturating at 0 and 1."""

    context: int = Field(default=16, ge=0, le=1024)
    """Snippets on each side that a score depends on. 0 scores each snippet independently."""

    top_share: float = Field(default=0.25, gt=0, le=1)
    """The loss takes the top k = ⌈n × top_share⌉ of a video's n scores."""

    centre_weight: float = Field(default=0.1, ge=0)
    """λ: the weight of the center loss, the variance of a normal video's scores."""
