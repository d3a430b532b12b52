"""An attempt on another machine, from its order to its judgement here."""

from typing import NamedTuple

from pibridge.attempt import attempt
from pibridge.attempt.order import Channel, Delivery, Order, Start
from pibridge.change import Away
from pibridge.cluster import attempts
from pibridge.cluster.finding import Ready
from pibridge.cluster.visit import JobEnded
from pibridge.config import Settings
from pibridge.errors import GitError, Interrupted, NothingThere, OutOfReach, SetupError
from pibridge.repo import refs
from pibridge.repo.checkout import Checkout
from pibridge.runner import starts
from pibridge.state import slots
from pibridge.state.live import LiveTask
from pibridge.status import Status
from pibridge.system import waits
from pibridge.task import Level, Outcome, Result

_OF_VERIFY = frozenset({Status.VERIFIED, Status.VERIFY_FAILED, Status.TESTS_CHANGED})


class ClusterExecutor(NamedTuple):
    """An `Executor` for a job on another machine, which has the project set up and waits."""

    live: LiveTask
    settings: Settings
    checkout: Checkout
    ready: Ready
    start: Start
    origin: starts.Origin

    @property
    def machine(self) -> str:
        return self.ready.visit.name

    @property
    def level(self) -> Level:
        return self.ready.level

    def decline(self) -> None:
        self.ready.visit.end()

    def run(self, order: Order, channel: Channel) -> Result | None:
        """Until its tree is in a ref here, the task's record says where the attempt is.

        None if the job had given up waiting for the order, and so has spent nothing.
        """
        live, checkout, visit, start = self.live, self.checkout, self.ready.visit, self.start
        order = starts.told_of_moves(order, live.task, start, self.origin)
        away = Away(
            visit.job, visit.machine_id, visit.name, start.base, start.conflicted, order.afresh
        )
        if order.plan.has_worktree:
            refs.hold(checkout, order.task_id, start.base, start.tree)
        live.record.sent_away(away)
        relay, ordered_at = None, visit.offset
        try:
            relay = attempts.send(visit, checkout, order, start, channel)
            worked = relay.until_done()
            live.slots.release(order.task_id, slots.on_the_cluster(order.model))
            # What a cancelled worker has left is fetched too.
            with waits.on_behalf_of(waits.waiter()._replace(raise_if_cancelled=lambda: None)):
                result = attempts.fetch(visit, checkout, order.task_id, away, worked)
        except OutOfReach as error:
            raise Interrupted(str(error)) from None
        except (SetupError, GitError) as error:
            if isinstance(error, JobEnded) and visit.offset == ordered_at:
                visit.end()
                return None
            if relay and not isinstance(error, NothingThere):  # its work may yet be fetched
                raise Interrupted(f"Fetching from {visit.name} failed. {error}") from None
            result = Result(Outcome(Status.SETUP_FAILED, f"On {visit.name}: {error}"))
        else:
            if worked.tree:
                delivery = Delivery(worked.tree, result, _trusted(order, self.settings))
                result = attempt.take_over(order, checkout, start, channel, delivery)
            else:
                result = attempts.without_a_tree(result, order, visit.name)
        live.record.sent_away(None)
        visit.end()
        return result


def _trusted(order: Order, settings: Settings) -> frozenset[Status]:
    """No model is blamed on a machine's word, and no task is held as verified on it."""
    if settings.cluster_authoritative:
        return _OF_VERIFY
    return frozenset() if order.request.merge == "hold" else frozenset({Status.VERIFIED})
