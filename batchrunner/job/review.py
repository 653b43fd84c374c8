"""Holding what is stored to today's rules, with no call."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from batchrunner.job.identity import Parts, digest, is_of_format_1
from batchrunner.job.shape import Shape
from batchrunner.macros.base import JobMacro, Paging
from batchrunner.macros.documents import decode, redacted, split_pages
from batchrunner.macros.replies import IF_IT_IS_DATA, joined
from batchrunner.model.contract import Safety
from batchrunner.model.errors import InputError, Stopped
from batchrunner.model.outcomes import JSON, ErrorReply, Failure, RecordsMissing, Reply, Unreadable, Unsettled
from batchrunner.model.secrets import HIDDEN, Secrets
from batchrunner.model.units import counted
from checkpoints import Checkpoint, Stored, Verdict

STRAY_WEB_PAGE = (
    f"A redirect led to a web page, unlike the other keys' replies. Has a session ended? "
    f"({IF_IT_IS_DATA.capitalize()}.)"
)


def review(macro: JobMacro, log: Checkpoint, old: Parts, new: Parts) -> None:
    """Judge the stored replies again if the checks have changed, and take on the new identity."""
    checks = digest(log, repr(macro.rules.fingerprint))
    if log.recall("checks") == checks:
        log.remember(identity=new)
        scrub(macro.secrets, log, new)
        return
    paginate, stop_if = (old[name].shown if name in old else None for name in ("paginate", "stop_if"))
    judge = _Judge(macro, (paginate, stop_if) if old else macro.paging, guessed=is_of_format_1(log))
    # With no identity, the replies are those that a fresh start has taken over.
    judge.unwraps_text = "text" in old or (not old and getattr(macro.settings, "takes_text", False))
    macro.study(Reply(**each.reply) for each in log.stored_replies())
    with log.snapshot():
        log.rejudge(judge.verdicts(log))
        if judge.records_missing and not judge.passed:
            raise InputError(
                f"No stored reply fits --records. {judge.records_missing.message} Nothing was changed."
            )
        if judge.unreadable and not judge.passed:
            raise InputError(
                f"No stored reply fits --reply. {judge.unreadable.sentence} "
                "Nothing was changed. Correct --reply, or start over with --fresh."
            )
        log.remember(checks=checks, identity=new)
    scrub(macro.secrets, log, new)
    if judge.unsettled:
        keys = counted(len(judge.unsettled), "key")
        raise Stopped(
            f"Saved replies that no longer pass the checks: {keys}. "
            f"{macro.secrets.hide(judge.unsettled[0].message)}"
        )


class _Rewritten(Failure):
    pass


class _Judge:
    def __init__(self, macro: JobMacro, paged_as: Paging, *, guessed: bool) -> None:
        """`guessed`: format 1 replaced any loosely named value in a reply, also where it stood by chance."""
        self._macro, self._paged_as, self._guessed = macro, paged_as, guessed
        self._distrusts_hidden = guessed and macro.safety is Safety.READ_ONLY and macro.secrets.may_be_data()
        self.passed = 0
        self.records_missing: RecordsMissing | None = None
        self.unreadable: Unreadable | None = None
        self.unwraps_text = False
        self.unsettled: list[Failure] = []

    def verdicts(self, log: Checkpoint) -> Iterator[Verdict]:
        secrets = self._macro.secrets
        for stored in log.stored_replies():
            old = Reply(**stored.reply)
            try:
                reply = self._judged(_unwrapped(old) if self.unwraps_text else old, stored)
            except Failure as failure:
                if stored.is_good and isinstance(failure, RecordsMissing):
                    self.records_missing = failure
                if stored.is_good and isinstance(failure, Unreadable):
                    self.unreadable = failure
                if stored.is_good and isinstance(failure, Unsettled):
                    self.unsettled.append(self.unsettled[0] if self.unsettled else failure)
                reply = replace(old, body=redacted(old.body, old.media_type, secrets))
                is_lost = isinstance(failure, ErrorReply) and secrets.holds_any(reply.body)
                kept = None if is_lost or isinstance(failure, _Rewritten) else reply
                yield Verdict(stored.key_id, secrets.storable(failure.message), kept, reply.body != old.body)
            else:
                self.passed += 1
                yield Verdict(stored.key_id, None, reply, _written(reply) != _written(old))

    def _judged(self, old: Reply, stored: Stored) -> Reply:
        was_hidden = self._guessed and HIDDEN.encode() in old.body
        if was_hidden and self._distrusts_hidden:
            raise _Rewritten(f"The stored reply may have {HIDDEN} in place of data.")
        # A reply that has failed may stem from any earlier paging.
        reply = self._macro.review(old, self._paged_as if stored.is_good else ("none", None))
        return replace(reply, redacted=bool(reply.redacted or old.redacted or was_hidden))


_written = attrgetter("body", "headers", "media_type")


def _unwrapped(stored: Reply) -> Reply:
    """Format 1 kept a text in a JSON object, as `body`."""
    if stored.media_type != JSON:
        return stored
    texts = []
    for page in split_pages(stored.body, stored.pages):
        match decode(page):
            case {"body": str(text), **rest} if not rest:
                texts.append(replace(stored, body=text.encode(), media_type="text/plain", pages=1))
            case _:
                return stored
    return joined(texts)


def scrub(secrets: Secrets, log: Checkpoint, identity: Parts | None) -> None:
    """Once for format 1, and for each new name in `secrets`: remove what should not have been stored."""
    if log.recall("secrets") == secrets.named:
        return
    if shape := log.recall("shape"):  # so it is no new checkpoint
        outputs = {name: last | {"recipe": None} for name, last in (log.recall("outputs") or {}).items()}
        if is_of_format_1(log):  # it is being set aside, unreviewed
            log.remember(checks=None)
        log.remember(identity=identity, outputs=outputs, shape=Shape(**shape).storable(secrets, log))
        log.mask_errors(secrets.hide)
        log.vacuum()
    log.remember(secrets=secrets.named)


def conclude(macro: JobMacro, log: Checkpoint) -> int:
    """Judge what only all replies together show, and say how many keys that fails."""
    macro.conclude((Reply(**each.reply) for each in log.stored_replies() if each.is_good), log)
    if getattr(macro.settings, "takes_text", False) and not macro.settings.errors_are_data:
        return log.fail_redirected_web_pages(STRAY_WEB_PAGE)
    return 0
