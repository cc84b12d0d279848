/** A disk with the layout AB, as installer/slots.sh and slots.cfg handle it. */
import { type NodeReport, readNodeReport } from '../../agent/site/installer/node-report.ts';
import { type Build, GIB, type Image, IMAGES, powerOn, type System, type World } from './world.ts';

/** A whole system in a slot. */
export interface Slot extends Build {
  label: string;
  /** The fields of the machine's entry that went into it. */
  entry: string;
  /** It has been the committed slot before. */
  hasServed?: boolean;
}

export interface Slots {
  bytes: number;
  state: 'ok' | 'try' | 'undo';
  good: Slot;
  spare?: Slot;
  /** The last attempt, until it is committed, and what would be said of its failure. */
  failed?: { attempt: string; note: string };
  limitMs?: number;
  isOneWay?: boolean;
  /** The state that is lost at a restart. */
  run: {
    sinceMs: number;
    staging?: { attempt: string; slot: Slot };
    /** k3s waits until a system on trial has reached the agent. */
    holdsK3s?: boolean;
    isAnswered?: boolean;
    /** Not even its timers run. */
    isFrozen?: boolean;
  };
}

/** The size of each slot, if the disk has room for two of them and the data. */
export function slotBytesFor(image: Image, diskBytes: number) {
  const bytes = Math.max(8 * GIB, 2 * IMAGES[image].bytes);
  return diskBytes > 3 * bytes ? bytes : undefined;
}

export const isOnTrial = (system?: System) => system?.slots !== undefined && system.slots.state !== 'ok';

export function noteFailure(slots: Slots, note: string, attempt = slots.failed!.attempt) {
  slots.failed = { attempt, note };
}

/** GRUB's choice. Says whether a slot starts: otherwise the installer puts the old table back, and restarts. */
export function startSlot(world: World, system: System) {
  const slots = system.slots!;
  const { state } = slots;
  slots.run = { sinceMs: world.elapsedMs };
  if (state === 'undo') {
    fallBack(world, system);
    return false;
  }
  const { image, settings } = state === 'try' ? slots.spare! : slots.good;
  Object.assign(system, { image, settings });
  if (state === 'ok') return true;
  slots.state = 'undo';
  slots.run.holdsK3s = true;
  if (IMAGES[image].fault !== 'panics') noteFailure(slots, 'restarted');
  else powerOn(system.box);
  return IMAGES[image].fault !== 'panics';
}

export function fallBack(world: World, { slots, box }: System, cause?: string) {
  if (cause) noteFailure(slots!, cause);
  world.log(`a trial falls back: ${slots!.failed!.note}`, box.label);
  slots!.state = 'ok';
  powerOn(box);
}

export function commit(world: World, system: System) {
  const slots = system.slots!;
  const [good, spare] = [slots.spare!, { ...slots.good, hasServed: true }];
  Object.assign(slots, { state: 'ok', good, spare, failed: undefined });
  slots.run.holdsK3s = false;
  world.oracle.commits(system);
}

const readings = new WeakMap<Slots, { text: string; read: NodeReport }>();

/** The state of the slots, as the agent parses it from a node's report. */
export function readSlots(slots: Slots) {
  const { state, good, spare, failed } = slots;
  const text = `slots.state=${state}\nslots.good=a\nslots.a=${good.label}\nslots.b=${spare?.label ?? ''}
slots.failed=${failed?.attempt ?? ''}\nfailure=${btoa(failed?.note ?? '')}`;
  if (readings.get(slots)?.text !== text)
    readings.set(slots, { text, read: readNodeReport(`protocol=1\nboot=any\n${text}\nend=1`, (log) => log) });
  return readings.get(slots)!.read;
}
