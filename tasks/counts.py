"""The counts of a whole study's runs, and their failures: in the log, and on one card."""

import time
from collections.abc import Sequence
from functools import partial

from uqcore.runner.driver.dispatch import Progress
from uqcore.simulators.outputs import judge
from uqcore.status import Status
from uqcore.store.overview import Tally, attributes, read_tally, saved_tally
from uqcore.store.runs.records import Record
from uqcore.study.exchange.disclosure import redactor
from uqcore.study.study import Study
from uqcore.wording import duration
from uqflow.tasks import log
from uqflow.tasks.artifacts import bullets, post, text
from uqflow.tasks.server import Periodic, attempt

_LATEST_FAILURES = 5
_MOST_LOGGED = 20  # failures of one task; the report has the rest
_SHORTEST_GAP = 5.0  # seconds between two counts in the log, which is how often the UI reads it
_LONGEST_GAP = 600.0
_GAP_SHARE = 0.05  # of the time so far, so that a day of runs takes some 200 lines


def _words(tally: Tally, *more: str) -> str:
    counts = f"{tally.done:,} done, {tally.failed:,} failed, {tally.running:,} running"
    return ", ".join([f"{counts}, {tally.pending:,} pending", *filter(None, more)])


def _log_counts(study: Study, tally: Tally, *more: str) -> None:
    log.info(f"Runs{_whose(study)}: {_words(tally, *more)}")


def _whose(study: Study) -> str:
    return f" of {study.name}" if study.is_other else ""


def _failure(study: Study, record: Record) -> str:
    reason = judge(record.outcome, study.problem.outputs).message.partition("\n")[0]
    return f"Run {record.number}{_whose(study)} failed: {redactor(study)(reason)}"


def post_counts(study: Study, tally: Tally, failures: Sequence[str] = (), *more: str) -> None:
    commonest = attributes(study.folder, "runs").get("commonest_failure")
    if tally.failed > len(failures) and commonest:
        failures = [f"The commonest failure: {commonest}", *failures]
    percent = 100 * (tally.done + tally.failed) / (tally.total or 1)
    words = f"{text(_words(tally, *more))}\n{bullets(failures)}"
    post(study, "progress", percent, words, kind="progress")


def show_counts(study: Study, tally: Tally, failures: Sequence[str] = ()) -> None:
    _log_counts(study, tally)
    attempt(partial(post_counts, study, tally, failures))


def log_new_failures(study: Study) -> list[str]:
    """Log and return the failures of the runs that have ended with no task to watch them."""
    known = dict(study.ledger.records)
    study.ledger.refresh()
    new = (record for key, record in study.ledger.records.items() if record is not known.get(key))
    failures = [_failure(study, record) for record in new if record.status != Status.OK]
    for failure in failures[:_MOST_LOGGED]:
        log.warning(failure)
    return failures[-_LATEST_FAILURES:]


class Pace:
    """Moments to count at, which lie further apart as time goes on."""

    def __init__(self) -> None:
        self._began = self._due = time.monotonic()

    def is_due(self) -> bool:
        if (now := time.monotonic()) < self._due:
            return False
        self._due = now + min(max(_SHORTEST_GAP, _GAP_SHARE * (now - self._began)), _LONGEST_GAP)
        return True


class Counts:
    """Follows one dispatch, whose own counts leave out the runs before it and after it."""

    def __init__(self, study: Study) -> None:
        self._study, self._redacted, self._update = study, redactor(study), Periodic(2.0)
        self._rest: Tally | None = None
        self._failures: list[str] = []
        self._logged_news: set[str] = set()
        self._posted = self._logged = Tally(), ""
        self._pace = Pace()

    def follow(self, progress: Progress) -> None:
        tally, waiting = now = self._whole(progress.tally), self._redacted(progress.waiting)
        seconds = progress.seconds_left
        left = f"about {duration(max(1, round(seconds)))} left" if seconds else ""
        reason = partial(_failure, self._study)
        self._failures = failures = list(map(reason, progress.failures[-_LATEST_FAILURES:]))
        first = map(reason, progress.failures[:_MOST_LOGGED])
        for news in (*map(self._redacted, progress.notices), *first):
            if news not in self._logged_news:
                self._logged_news.add(news)
                log.warning(news)
        if now != self._logged and self._pace.is_due():
            self._logged = now
            _log_counts(self._study, tally, left, waiting)

        def send() -> None:
            post_counts(self._study, tally, failures, left, waiting)
            self._posted = now

        if now != self._posted:
            self._update(send)

    def close(self) -> None:
        """Show the counts that the study is left with, which only its folder knows."""
        self._update.wait()
        show_counts(self._study, read_tally(self._study.folder), self._failures)

    def _whole(self, own: Tally) -> Tally:
        if not self._rest:
            saved = saved_tally(self._study.folder)
            self._rest = Tally(saved.done, saved.failed, 0, max(0, saved.pending - own.total))
        rest = self._rest
        done, failed = rest.done + own.done, rest.failed + own.failed
        return Tally(done, failed, own.running, rest.pending + own.pending)
