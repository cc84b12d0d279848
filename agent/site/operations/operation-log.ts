/** Keeps the log of operations. It reads the ledger after each commit, so no step has to report to it. */
import { describeDisk } from '../../api/hardware.ts';
import { INSTALLERS_CHOICE } from '../../api/machine.ts';
import { byTimeAsked, type LoggedOperation } from '../../api/operation-log.ts';
import { askedKey } from '../../api/requests.ts';
import { isFinished, isRetired } from '../boxes/health.ts';
import { boxesWith } from '../boxes/identity.ts';
import { hasUpgrade } from '../requests/counters.ts';
import { isRetirement } from '../requests/requests.ts';
import type { Box, Operation } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import type { Machines } from './machines.ts';
import { failureOf } from './upgrades.ts';

interface Source {
  store: Store;
  machines: Machines;
}

type Progress = Pick<LoggedOperation, 'outcome' | 'reason' | 'startedAt' | 'disk'>;

/** A repair is not stored, and its id only counts the attempts. */
const idOf = ({ id, kind, at }: Operation['request']): string => (kind === 'Repair' ? `${id} ${at}` : id);

/** An operation keeps only a part of its request. */
type Asked = Operation['request'] & { cause?: string; reinstall?: number; restart?: number; renews?: number };

function newEntry(box: Box, machine: string, request: Asked): LoggedOperation {
  const { kind, by, at, cause, upgrade, reinstall, restart, renews } = request;
  return {
    ...{ id: idOf(request), machine, pxe: box.entry?.pxe, macs: box.macs, request: kind },
    cause: kind === 'Install' ? cause : renews === undefined ? undefined : 'Certificates',
    counter: renews === undefined && !isRetirement(request) ? (upgrade ?? reinstall ?? restart) : undefined,
    ...{ by, askedAt: at, outcome: 'Waiting' },
  };
}

/** What the ledger has of one entry. */
interface Subject {
  entry: LoggedOperation;
  box: Box;
  isOpen: boolean;
  operation: Operation | undefined;
  now: string;
}

function installProgress({ store }: Source, subject: Subject): Progress | undefined {
  const { entry, box, isOpen, operation } = subject;
  const { system } = box;
  // A store that was lost may not have told the hub that it began. The box's record has.
  const spent = entry.cause === 'Upgrade' ? system?.upgrade : system?.reinstall;
  const isOnRecord = !isOpen && spent === entry.counter && (system?.startedAt ?? '') >= entry.askedAt;
  const hasBegun = operation?.step === 'install' || isOnRecord;
  const startedAt = entry.startedAt ?? (hasBegun ? system?.startedAt : undefined);
  if (!startedAt) return undefined;
  if (system?.startedAt !== startedAt || isRetired(system))
    return { outcome: 'Failed', reason: entry.reason ?? 'another request took its place' };
  const path = system.grant?.target?.path;
  const target = entry.disk
    ? undefined
    : store.hardware.of(box.macs)?.disks.find((disk) => disk.path === path);
  return {
    outcome: system.phase === 'Installing' ? 'Running' : system.phase === 'Failed' ? 'Failed' : 'Done',
    reason: system.reason,
    startedAt,
    disk: entry.disk ?? (target ? describeDisk(target) : (path ?? INSTALLERS_CHOICE)),
  };
}

function retireProgress({ store }: Source, { entry, box, operation, now }: Subject): Progress | undefined {
  if (operation?.step !== 'erase' && operation?.step !== 'unlist')
    return entry.startedAt ? { outcome: 'Failed', reason: 'the erasure was interrupted' } : undefined;
  const disks = entry.request === 'Erase' ? store.hardware.of(box.macs)?.disks : undefined;
  return {
    ...(operation.step === 'erase'
      ? { outcome: 'Running' }
      : { outcome: 'Done', reason: box.system?.reason }),
    startedAt: entry.startedAt ?? now,
    disk: entry.disk ?? disks?.map(describeDisk).join('; '),
  };
}

function restartProgress({ machines }: Source, subject: Subject): Progress | undefined {
  const { entry, box, isOpen, operation, now } = subject;
  const startedAt = entry.startedAt ?? (operation?.sent ? now : undefined);
  const { failed } = box.system ?? {};
  const isOwn = isOpen ? failureOf(machines.view, box) : failed?.attempt.startsWith(`${entry.counter}.`);
  if (entry.request === 'Upgrade' && isOwn) return { outcome: 'Failed', reason: failed?.reason, startedAt };
  if (!startedAt || operation?.halt) return undefined;
  const isCalledOff = operation ? operation.isCalledOff && !operation.taken : entry.outcome === 'Cancelled';
  if (isCalledOff)
    return { outcome: 'Cancelled', reason: 'its order had been sent, and may have arrived', startedAt };
  if (operation ?? isOpen) return { outcome: 'Running', startedAt };
  return entry.outcome === 'Failed' ? undefined : { outcome: 'Done' };
}

const PROGRESS = {
  ...{ Install: installProgress, Retire: retireProgress, Erase: retireProgress },
  ...{ Restart: restartProgress, Repair: restartProgress, Upgrade: restartProgress },
};

/** A raise of `upgrade` asks every machine, and the images can only be compared once its revision is in effect. */
function wasNeedless({ machines }: Source, { entry, box }: Subject): boolean {
  const listed = machines.index().listed.get(entry.machine);
  const isUpgrade = entry.request === 'Upgrade' || entry.cause === 'Upgrade';
  return isUpgrade && isFinished(box.system) && !!listed && hasUpgrade(box, listed, entry.counter ?? 0);
}

function progressOf(source: Source, subject: Subject): Progress {
  const { entry, isOpen, operation } = subject;
  const progress = PROGRESS[entry.request](source, subject);
  if (progress) return progress;
  if (operation?.halt) return { outcome: 'Failed', reason: operation.halt.reason };
  if (operation) return { outcome: 'Running' };
  if (isOpen) return { outcome: 'Waiting' };
  if (entry.outcome === 'Failed') return { outcome: 'Failed', reason: entry.reason };
  const reason = wasNeedless(source, subject) ? 'the machine has this system already' : undefined;
  return { outcome: 'Cancelled', reason };
}

function followed(source: Source, entry: LoggedOperation): LoggedOperation {
  const { store, machines } = source;
  const request = store.requests.get(entry.id);
  const box = request ? store.boxes.get(request.box) : boxesWith(store, entry.macs)[0];
  const running = box && store.operations.get(box.id);
  const operation = running && idOf(running.request) === entry.id ? running : undefined;
  // A store that was lost may yet learn of the request from a peer.
  if (!request && !operation && !entry.startedAt && machines.view.fence) return entry;
  const now = new Date(machines.view.nowMs).toISOString();
  const progress: Progress = box
    ? progressOf(source, { entry, box, isOpen: request !== undefined, operation, now })
    : { outcome: entry.startedAt ? 'Failed' : 'Cancelled' };
  const isOver = progress.outcome !== 'Waiting' && progress.outcome !== 'Running';
  return { ...entry, reason: undefined, ...progress, endedAt: isOver ? (entry.endedAt ?? now) : undefined };
}

/** Behind a fence a request may be only a guess, which a peer's records will end. It counts if `vouched` has its key. */
function logMachine(source: Source, machine: string, vouched?: ReadonlySet<string>): void {
  const { store, machines } = source;
  const boxes = store.boxes.with(machine);
  const running = boxes.flatMap(({ id }) => store.operations.get(id) ?? []);
  const asked = [
    ...store.requests.with(machine),
    ...running.map(({ box, request }) => ({ ...request, box })),
  ];
  const entries = new Map(store.operationLog.of(machine).map((entry) => [entry.id, entry]));
  for (const request of asked) {
    const box = store.boxes.get(request.box);
    const entry = box && !entries.has(idOf(request)) && newEntry(box, machine, request);
    const isGuess = 'inherited' in request && request.inherited && machines.view.fence;
    if (entry && (!isGuess || vouched?.has(askedKey(entry)))) entries.set(entry.id, entry);
  }
  // What has failed may be tried again.
  const mayChange = ({ id, outcome, startedAt }: LoggedOperation): boolean =>
    outcome === 'Failed'
      ? asked.some((request) => idOf(request) === id) ||
        boxes.some(({ system }) => startedAt && system?.startedAt === startedAt && !isRetired(system))
      : outcome !== 'Done' && (outcome !== 'Cancelled' || asked.some((request) => request.id === id));
  store.operationLog.put(
    machine,
    [...entries.values()].filter(mayChange).map((entry) => followed(source, entry)),
  );
}

/** Until the signal aborts. */
export function logOperations(source: Source, signal: AbortSignal): void {
  const { store } = source;
  function logAll(): void {
    for (const machine of new Set(store.boxes.all().map((box) => box.machine))) logMachine(source, machine);
  }
  store.onCommit(({ machines, facts }) => {
    if ([...facts].some((key) => key.startsWith('fence.'))) logAll();
    else for (const machine of machines) logMachine(source, machine);
  }, signal);
  logAll();
}

/** Notes who has asked, in the entries of a PXE that these keys name and that have no user yet. */
export function nameUser(source: Source, pxe: string, user: string, keys: readonly string[]): void {
  const { operationLog } = source.store;
  const wanted = new Set(keys);
  for (const { name, pxe: listedBy } of source.machines.index().listed.values()) {
    if (listedBy !== pxe) continue;
    logMachine(source, name, wanted);
    // A value of a counter may have been used before, by a request that was cancelled.
    const newest = new Map(operationLog.of(name).map((each) => [askedKey(each), each]));
    const unnamed = [...newest].filter(([key, each]) => wanted.has(key) && !each.user);
    operationLog.put(
      name,
      unnamed.map(([, each]) => ({ ...each, user })),
    );
  }
}

export const loggedOperations = ({ store: { operationLog } }: Source): LoggedOperation[] =>
  operationLog
    .machines()
    .flatMap((machine) => operationLog.of(machine))
    .sort(byTimeAsked);
