"""Updates that must be applied exactly once, several to a transaction."""

from dynaferry.connectors.dynamodb.actions import Describe
from dynaferry.connectors.dynamodb.attempts import Attempt, Write
from dynaferry.connectors.dynamodb.item_writes import action_of
from dynaferry.connectors.dynamodb.transactions import FINAL_REASONS, Transactions, only_busy


class TransactionSender:
    """Sends writes in transactions. One that is refused does not hold back the others."""

    overwrites = False
    shareable = False

    def __init__(self, transactions: Transactions, describe: Describe, size: int) -> None:
        self.size = size
        self._describe = describe
        self._transactions = transactions

    async def recover(self) -> None:
        await self._transactions.recover()

    async def close(self) -> None:
        await self._transactions.close()

    async def send(self, attempt: Attempt) -> None:
        recall = self._transactions.recall
        groups = [[one for one in attempt.writes if not await recall(attempt, one)]]
        while groups:
            if writes := groups.pop():
                groups += await self._transact(attempt, writes)

    async def _transact(self, attempt: Attempt, writes: list[Write]) -> list[list[Write]]:
        """Send one transaction, and return the groups of writes that are still to be sent."""
        described = list(map(self._describe, writes))
        error = await self._transactions.send(attempt, writes, list(map(action_of, described)))
        if error is None:
            return []
        if only_busy(error):
            attempt.unprocessed = [*attempt.unprocessed, *writes]
            return []
        reasons = error.body.get("CancellationReasons") or []
        if len(reasons) != len(writes):
            if len(writes) > 1:
                return [writes[: len(writes) // 2], writes[len(writes) // 2 :]]
            reasons = [{"Code": "ValidationError", "Message": error.message}]
        to_resend = []
        for write, one, reason in zip(writes, described, reasons, strict=True):
            code = reason.get("Code")
            if code not in FINAL_REASONS:
                to_resend.append(write)
                continue
            incomparable = one.newer.why_incomparable(reason.get("Item")) if one.newer else None
            failed = code == "ConditionalCheckFailed" and not incomparable
            outcome = "condition failed" if failed else "refused"
            message = incomparable or reason.get("Message") or code
            await self._transactions.note(attempt, write, outcome, message)
        return [to_resend]
