/** A machine's conditions, Installed and Healthy. They follow from its install record and its Node. */
import type { MachineCondition, Phase } from '../../api/machine.ts';
import type { Clock } from '../../lib/clock.ts';
import { formatDuration } from '../../lib/units.ts';
import type { Store } from '../store/store.ts';
import type { ActiveMachine, MachineIndex } from './machine-index.ts';
import { recordOf } from './records.ts';
import type { Timeline } from './timeline.ts';

type Verdict = Omit<MachineCondition, 'type'>;

const yes = (reason: string, message: string): Verdict => ({ status: 'True', reason, message });
const no = (reason: string, message: string): Verdict => ({ status: 'False', reason, message });
const notYet = (reason: string, message: string): Verdict => ({ status: 'Unknown', reason, message });

const INSTALLED: Record<Phase, Verdict> = {
  Pending: no('Pending', 'its install has not begun'),
  Installing: no('Installing', 'its installer is running'),
  Failed: no('InstallFailed', 'its install has failed'),
  Installed: yes('Installed', 'it is installed'),
  Ready: yes('Installed', 'it is installed'),
  Booted: no('Diskless', 'it boots from the network every time'),
};

export interface Health {
  conditionsOf(active: ActiveMachine, phase: Phase): MachineCondition[];
  /** `False` is a problem. A machine that is on its way is `Unknown`. */
  of(active: ActiveMachine): Verdict;
  /** Whether the Nodes are being watched now. While they are not, each counts as it was last seen. */
  watching: boolean;
  /** A clock that runs only while they are. */
  connectedMs(): number;
  /** For how much of that time the machine's Node has been missing or not Ready, since the agent started. */
  downMs(name: string): number;
  /** Gives up on the machines that do not join in time, and puts each change on the timeline. */
  tick(index: MachineIndex): void;
}

export function createHealth(store: Store, clock: Clock, timeline: Timeline, hasCluster: boolean): Health {
  const { installs, nodes, facts, deliveries } = store;
  let [connectedMs, lastTickMs] = [0, clock.monotonic()];
  /** The machines that should have a Ready Node and have none. */
  let down = new Map<string, { active: ActiveMachine; sinceMs: number; verdict: Verdict }>();
  let scanned: MachineIndex | undefined;
  store.onCommit(({ machines }) => machines.size > 0 && (scanned = undefined));

  const seesNodes = (): boolean => health.watching || (hasCluster && facts.get('nodesListed') !== undefined);

  function of(active: ActiveMachine): Verdict {
    const { machine, plan } = active;
    const diskless = plan.spec.policy === 'Always';
    const record = diskless ? undefined : recordOf(installs, machine);
    if (diskless ? !deliveries.hasBooted(machine.name) : !record)
      return notYet('Pending', 'it has not booted its image yet');
    if (record?.phase === 'Installing') return notYet('Installing', 'its installer is running');
    if (record?.phase === 'Failed') return no('InstallFailed', record.reason ?? 'its install has failed');
    if (!plan.spec.k3s || !seesNodes()) return yes('NoNodeExpected', 'no cluster tells more of it');

    const node = nodes.get(machine.name);
    if (record?.phase === 'Installed') {
      return record.neverJoined
        ? no(
            'NeverJoined',
            `it has no Ready Node ${formatDuration(plan.spec.install.joinTimeout)} after its install`,
          )
        : notYet('Joining', 'its Node is not Ready yet');
    }
    if (node?.ready) return yes('NodeReady', 'its Node is Ready');
    const { step, cause } = store.power.get(machine.name).restart ?? {};
    if (node && (step === 'restart' ? cause !== 'Repair' : step === 'join' && cause === 'Restart'))
      return notYet('Restarting', 'it is being restarted');
    if (node) return no('NodeNotReady', 'its Node is not Ready');
    return diskless ? notYet('Joining', 'it has no Node yet') : no('NodeGone', 'its Node is gone');
  }

  function scan(index: MachineIndex): void {
    const before = down;
    down = new Map();
    for (const [name, active] of index.byName) {
      if (!active.plan.spec.k3s) continue;
      const [verdict, was] = [of(active), before.get(name)];
      if (verdict.status === 'True' && was?.verdict.status === 'False')
        timeline.add(name, 'healthy', 'it is healthy again');
      if (!/^(Joining|NeverJoined|NodeNotReady|NodeGone)$/.test(verdict.reason)) continue;
      const isNews = verdict.status === 'False' && verdict.reason !== was?.verdict.reason;
      if (isNews && timeline.last(name)?.message !== verdict.message)
        timeline.add(name, 'unhealthy', verdict.message);
      down.set(name, { active, verdict, sinceMs: was?.sinceMs ?? connectedMs });
    }
    scanned = index;
  }

  const health: Health = {
    watching: false,
    of,
    conditionsOf: (active, phase) => [
      { type: 'Installed', ...INSTALLED[phase] },
      { type: 'Healthy', ...of(active) },
    ],
    connectedMs: () => connectedMs,
    downMs: (name) => connectedMs - (down.get(name)?.sinceMs ?? connectedMs),
    tick(index) {
      if (health.watching) connectedMs += clock.monotonic() - lastTickMs;
      lastTickMs = clock.monotonic();
      if (scanned !== index) scan(index);
      const late = [...down].flatMap(([name, { active, verdict }]) => {
        const record = installs.get(name);
        const isLate =
          verdict.reason === 'Joining' && health.downMs(name) >= active.plan.spec.install.joinTimeout;
        return isLate && record?.phase === 'Installed' && !record.neverJoined
          ? { ...record, neverJoined: true }
          : [];
      });
      installs.save(late);
    },
  };
  return health;
}
