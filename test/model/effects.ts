/** Carries out the core's effects in the world, as agent/daemon/effects.ts does with real drivers. */
import { isServiceListening, liveNodeOf } from '../../agent/site/boxes/health.ts';
import { seatOfBox } from '../../agent/site/boxes/identity.ts';
import type { Seat } from '../../agent/site/boxes/view.ts';
import { MAY_BE_IN_USE } from '../../agent/site/operations/due.ts';
import type { Effect, Event } from '../../agent/site/operations/transition.ts';
import { drain, removeNode, uncordon } from './k3s.ts';
import { Violation } from './oracle.ts';
import { change } from './people.ts';
import { recordOf } from './service.ts';
import { type Box, boxOf, entriesIn, mishap, powerOn, type World } from './world.ts';

const MAX_EFFECTS = 20;

/** Restarts a box, or switches it on, because the agent says so. */
export function switchBox(world: World, box: Box) {
  world.oracle.switches(box);
  powerOn(box);
}

/** A BMC, or else the node service, which only the system that is on record obeys. */
function controlOf(world: World, seat: Seat, gently: boolean) {
  const isListening = isServiceListening(world.agent.core!.view, seat.box);
  if (seat.active.machine.power && !(gently && isListening)) {
    const box = boxOf(world, seat.active.machine);
    return { box, byService: false, isOn: box.state !== 'off' };
  }
  const obeys = (box: Box) => recordOf(world, box)?.id === seat.box.id;
  return { box: world.boxes.find(obeys), byService: true, isOn: isListening || undefined };
}

function obstacleOf(world: World, seat: Seat, { drains, gently, onlyIfOff }: Effect & { do: 'probe' }) {
  if (drains && !world.agent.isWatching) return 'k3s is away';
  const { byService, isOn } = controlOf(world, seat, gently);
  if (isOn && onlyIfOff) return MAY_BE_IN_USE;
  if (!byService || isOn) return undefined;
  return liveNodeOf(world.agent.core!.view, seat)?.ready
    ? 'its service is silent'
    : 'nothing can switch it on';
}

function usePower(world: World, seat: Seat, effect: Effect): Event | undefined {
  const { box, byService, isOn } = controlOf(world, seat, 'gently' in effect && effect.gently);
  if (effect.do === 'prepare') return { is: 'prepared', isOn, byService };
  if (effect.do !== 'switch') return void (box?.state === 'off' && switchBox(world, box));
  if (byService && effect.call === 'on') return { is: 'given up', reason: 'nothing can switch it on' };
  if (!box || mishap(world, 'a restart is lost')) return { is: 'switched', unanswered: 'no answer' };
  if (effect.call === 'cycle' || box.state === 'off') switchBox(world, box);
  return {
    is: 'switched',
    unanswered: mishap(world, "a restart's answer is lost") ? 'no answer' : undefined,
  };
}

function useCluster(world: World, effect: Effect): Event | undefined {
  if (!world.agent.reaches('cluster')) return undefined;
  if (effect.do === 'drain') return { is: 'drained', staying: drain(world, effect.node) };
  if (effect.do === 'remove') return void removeNode(world, effect.node);
  if (effect.do !== 'uncordon') return { is: 'marked' };
  uncordon(world, effect.node);
  return { is: 'uncordoned' };
}

function unlist(world: World, machine: string) {
  const entry = entriesIn(world.agent.pxes).find(({ name }) => name === machine)!;
  world.oracle.unlists(boxOf(world, entry));
  change(world, entry, undefined);
}

/** Gives the next effect. The agent may be killed before this one, or before it has noted the answer. */
function carryOut(world: World, id: string, effect: Effect) {
  const { agent } = world;
  const core = agent.core!;
  const seat = seatOfBox(core.view, core.view.ledger.boxes.get(id)!);
  if (effect.do === 'probe') return core.probed(id, effect.request, seat && obstacleOf(world, seat, effect));
  const target = effect.do === 'switch' && seat && controlOf(world, seat, effect.gently).box;
  if (target) world.oracle.orders(target);
  if (effect.do !== 'keep on' && mishap(world, 'the agent is killed before an effect'))
    return void agent.stop();
  if (effect.do === 'unlist') return void unlist(world, effect.machine);
  const event = 'node' in effect ? useCluster(world, effect) : seat && usePower(world, seat, effect);
  if (event && mishap(world, 'the agent is killed after an effect')) return void agent.stop();
  return event && core.dispatch(id, event);
}

/** One second of the daemon. */
export function runDaemon(world: World) {
  const { agent } = world;
  agent.core?.tick();
  for (const id of agent.core?.busy() ?? []) {
    let effect = agent.core?.dispatch(id, { is: 'tick' });
    for (let effects = 0; effect; effects++) {
      if (effects > MAX_EFFECTS) throw new Violation('the effects of one tick never end');
      effect = carryOut(world, id, effect);
    }
  }
  agent.removeOldNodes();
}
