"""The sender and receiver of credits, a frame or a word at a time."""

from upn512.protocol.config import VCS
from upn512.protocol.link import CREDIT_BITS, QUIET_CYCLES, REPEAT_CYCLES, REPORT_CYCLES, Word, WordType

COUNTS = 1 << CREDIT_BITS


class CreditSender:
    """The sender's credits."""

    def __init__(self) -> None:
        self.consumed = [0] * VCS
        self.limit = [0] * VCS
        self.synced = False
        self.paused = False
        """No frame may start until a report has been sent."""
        self._quiet = self._since_report = 0
        self._due = False

    def available(self, vc: int) -> int:
        balance = (self.limit[vc] - self.consumed[vc]) % COUNTS
        return balance if self.synced and balance < COUNTS * 3 // 4 else 0

    def tick(self, *, empty: bool, starved: bool) -> None:
        """One cycle of time. `starved` says that frames leave without LLR and a VC is short of credits."""
        self._since_report += 1
        self.paused = self.synced and (self.paused or (starved and self._since_report > REPORT_CYCLES))
        self._quiet = self._quiet + 1 if empty else 0
        self._due = empty and (self._due or self._quiet % REPEAT_CYCLES == QUIET_CYCLES + 1)

    def receive_word(self, word: Word) -> None:
        if word.type in (WordType.CREDIT, WordType.CREDIT_ECHO):
            self.limit = [word.vc0, word.vc1]
            self.synced |= word.type is WordType.CREDIT_ECHO

    def word(self) -> Word | None:
        if not self._due:
            return None
        self._due, self.paused, self._since_report = False, False, 0
        vc0, vc1 = (count % COUNTS for count in self.consumed)
        return Word(WordType.CC_UPDATE if self.synced else WordType.CC_INIT, vc0=vc0, vc1=vc1)


class CreditReceiver:
    """The receiver's credits."""

    def __init__(self, credits: int) -> None:
        self.credits = credits
        self.received = [0] * VCS
        self.held = [0] * VCS
        self.synced = False
        self.due = self.changed = self._echo = False

    def receive_word(self, word: Word) -> None:
        if word.type in (WordType.CC_INIT, WordType.CC_UPDATE):
            self.received = [word.vc0, word.vc1]
            self.synced = self.changed = True
            self._echo |= word.type is WordType.CC_INIT

    def word(self, *, idle: bool) -> Word | None:
        if not (self.synced and (self._echo or self.due or (idle and self.changed))):
            return None
        word_type = WordType.CREDIT_ECHO if self._echo else WordType.CREDIT
        self.due = self.changed = self._echo = False
        vc0, vc1 = ((self.received[vc] - self.held[vc] + self.credits) % COUNTS for vc in range(VCS))
        return Word(word_type, vc0=vc0, vc1=vc1)
