"""Attempts at one run never share files, and one that was taken for dead records nothing."""

from studies import finish

STUDY = """
inputs: {x: {uniform: [0, 1]}}
simulator: {command: 'sh solver.sh {{ x }}', files: [solver.sh]}
outputs: {y: {from: result, pattern: 'y=(\\S+)'}}
design: {size: 1}
validation: false
emulator: false
"""


def test_each_attempt_has_its_own_folder_and_the_recorded_one_gets_the_plain_name(tmp_path):
    script = f"""
        pwd >> '{tmp_path}/folders'
        test $(wc -l < '{tmp_path}/folders') = 2 || kill -9 $$
        echo y=1 z=2 > out; ln -s "$PWD/out" result
    """
    finish(tmp_path, STUDY, solver_sh=script)

    assert len(set((tmp_path / "folders").read_text().splitlines())) == 2
    (kept,) = (tmp_path / "study.uq" / "runs").iterdir()
    assert not kept.suffix
    assert finish(tmp_path, STUDY.replace("y=", "z=")).runs["y"].item() == 2
