from pathlib import Path

import pytest
import skimage.data

from vlmgauge import Client, Rationale


@pytest.mark.system
def test_the_default_judges_notice_an_invented_object_and_a_flipped_decision():
    image = Path(skimage.data.data_dir, "coffee.png")
    text = "A cup sits beside a {}. The warm tones evoke comfort, and make a tempting invitation."
    with Client() as client:
        true, planted = client.judge(
            [
                Rationale(text=text.format("spoon"), decision=True, image=image),
                Rationale(text=text.format("croissant"), decision=False, image=image),
            ]
        )
    assert (true.consistency.passed, planted.consistency.passed) == (True, False)
    assert true.groundedness.passed
    unsupported = [claim.text for claim in planted.groundedness.claims if not claim.supported]
    assert unsupported == ["a croissant"]
