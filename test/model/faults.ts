/** The faults that a site can suffer, and the changes that its workloads make. */
import { forgetLostCopies, nodeOn } from './k3s.ts';
import { type Box, DAY, HOUR, newDisk, powerOn, systemOn, type World } from './world.ts';

function stop(world: World, box: Box, state: Box['state']) {
  world.oracle.strikes(box);
  box.state = state;
  const { run } = systemOn(box)?.slots ?? {};
  if (run && state === 'stuck') run.isFrozen = true;
}

function cutPower(world: World, box: Box) {
  if (box.state === 'off') return;
  world.oracle.strikes(box);
  powerOn(box);
}

/** The agent goes by the volumes that it last saw, so they are made only while it watches. */
const bind = (kind: 'local' | 'longhorn') => (world: World, box: Box) => {
  const hosts = new Set([box, ...(kind === 'longhorn' ? [world.dice.pick(world.boxes)] : [])]);
  const copies = [...hosts].flatMap((host) => {
    const node = nodeOn(world, host);
    const isSchedulable = node?.ready && !node.cordon && host.state === 'running';
    return isSchedulable ? { system: node.system, builtMs: world.elapsedMs } : [];
  });
  const path =
    kind === 'longhorn' ? '/var/lib/longhorn' : world.dice.pick(['/var/lib/rancher/k3s/storage', '/srv']);
  if (world.agent.isWatching && copies.length > 0)
    world.cluster!.volumes.push({ name: `volume-${world.serial()}.`, kind, path, copies });
};

/** A new store is often on a new host, whose link to k3s does not work yet. */
const moveAgent = ({ cut, dice }: World) => (cut.cluster ||= dice.chance(0.3));

type Faults = Record<string, [weight: number, fault: (world: World, box: Box) => void]>;

export const FAILOVER_FAULTS: Faults = {
  'a standby takes over': [8, ({ agent }) => agent.failOver()],
  'a standby takes over without the Lease': [6, ({ agent, cut }) => ((cut.cluster = true), agent.failOver())],
  'a standby falls behind': [8, ({ agent }) => agent.core && agent.isWatching && agent.backUp()],
  'a standby that is behind takes over': [
    8,
    ({ agent, cut, dice }) => agent.backup && ((cut.cluster ||= dice.chance(0.7)), agent.failOverBehind()),
  ],
};

export const FAULTS: Faults = {
  'a power cut': [4, cutPower],
  'a power cut of the site': [
    4,
    (world) => {
      for (const box of world.boxes) cutPower(world, box);
      world.agent.stop();
      if (world.dice.chance(0.8)) world.agent.start();
    },
  ],
  'a box dies': [2, (world, box) => (stop(world, box, 'off'), (box.isDead = true))],
  'a box hangs': [2, (world, box) => box.state === 'running' && stop(world, box, 'stuck')],
  'k3s crashes on a box': [2, (world, box) => (stop(world, box, box.state), (box.hasK3sCrashed = true))],
  'a system disk dies': [
    1,
    (world, box) => {
      const canLeaveData = world.setup.installer === 'image' && world.dice.chance(0.6);
      box.disks =
        box.disks.length > 1 ? box.disks.slice(1) : [newDisk(world, canLeaveData ? 'data' : 'nothing')];
      if (box.state !== 'off') stop(world, box, 'stuck');
    },
  ],
  'a data disk is added': [
    1,
    (world, box) => box.disks.length === 1 && box.disks[0].system && box.disks.push(newDisk(world, 'data')),
  ],
  'the agent stops': [2, ({ agent }) => agent.stop()],
  'the link to k3s goes or returns': [3, ({ cut }) => (cut.cluster = !cut.cluster)],
  'the uplink goes or returns': [2, ({ cut }) => (cut.hub = !cut.hub)],
  'the clock jumps': [
    1,
    (world) => {
      const isBack = world.dice.chance(0.6) && world.epochMs > 3650 * DAY;
      world.epochMs += (isBack ? -3650 * DAY : 0) + world.dice.between(1, 23) * HOUR;
      if (isBack) world.oracle.setsClockBack(true);
    },
  ],
  'the store is lost': [3, (world) => (moveAgent(world), world.agent.loseStore())],
  'a backup is restored': [
    3,
    (world) => world.agent.backup && (moveAgent(world), world.agent.restore(world.dice.chance(0.3))),
  ],
  'a local volume is bound': [3, bind('local')],
  'a Longhorn volume is made': [3, bind('longhorn')],
  'lost copies are noticed': [1, ({ agent, cluster }) => agent.isWatching && forgetLostCopies(cluster!)],
  'a disruption budget is set': [
    2,
    (world, box) => {
      const node = nodeOn(world, box);
      if (node?.pods === 'some') node.pods = 'guarded';
    },
  ],
};
