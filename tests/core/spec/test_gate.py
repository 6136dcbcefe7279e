from dalsegno.spec import resolve
from dalsegno.spec.gate import empty_keys


def test_the_nulls_of_a_stored_script_are_no_slips():
    document = {"method": "script", "code": f"sha256:{'0' * 64}", "script": {"entry": "train.py"}}
    assert not list(empty_keys(resolve(document).spec.model_dump(mode="json")["evaluation"]))
    assert [problem.field for problem in empty_keys({"entry": "eval.py", "baseline": None})] == ["evaluation.baseline"]
