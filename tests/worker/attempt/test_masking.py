import json

from dalsegno.wire.journal import Failed
from dalsegno.wire.protocol import Outcome
from dalsegno.worker.attempt.masking import Mask

KEY = "-----BEGIN-----\nc2VjcmV0/a+b\n-----END-----"


def test_a_secret_is_masked_in_each_form_that_a_log_gives_it():
    mask = Mask(["hf_abcdef", KEY, "1"])
    assert mask.text("token=hf_abcdef at step 1") == "token=*** at step 1"
    for printed in (*KEY.splitlines(), repr({"key": KEY}), json.dumps(KEY)):
        assert "***" in mask.text(printed) and "c2Vj" not in mask.text(printed)
    assert mask.text("a long line hf_abc [cut]") == "a long line *** [cut]"
    failure = Failed(cause="crash", message="bad hf_abcdef", traceback="login('hf_abcdef')")
    assert "hf_" not in mask.outcome(Outcome(kind="failed", failure=failure)).model_dump_json()


def test_the_fields_of_a_secret_that_is_json_are_masked_too():
    secret = json.dumps({"kind": "key", "auth": {"private_key": KEY}})
    assert Mask([secret]).text(str(json.loads(secret))) == "{'kind': 'key', 'auth': {'private_key': '***'}}"
