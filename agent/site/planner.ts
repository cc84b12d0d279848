/** Keeps every PXE's plan in step with its newest revision, its Secrets and its assets. */
import type { AssetSource, AssetState } from '../assets/asset.ts';
import type { Assets } from '../assets/assets.ts';
import { messageOf } from '../base/errors.ts';
import type { Log } from '../base/log.ts';
import { type PlanOutcome, type PlanParts, planPxe } from './plan-pxe.ts';

export interface Planner {
  request(name: string): void;
  /** Resolves once nothing is left to plan. */
  settled(): Promise<void>;
  outcome(name: string): PlanOutcome | undefined;
  /** Plans again whatever waits for an asset or a disk. */
  retry(only: (outcome: PlanOutcome) => boolean): void;
}

interface Options extends Omit<PlanParts, 'resolve'> {
  assets: Pick<Assets, 'resolve'>;
  log: Log;
  signal: AbortSignal;
  /** Called after each PXE. */
  planned(name: string): void;
  /** Called when nothing is left to plan. */
  rested(): void;
}

/** Copying a large image must not keep the other PXEs waiting, nor edits to this one's machines. */
const PATIENCE_MS = 5000;
const COPYING: AssetState = { state: 'waiting', reason: 'it is being copied into the store' };

export function createPlanner(options: Options): Planner {
  const { store, log, signal } = options;
  const outcomes = new Map<string, PlanOutcome>();
  const dirty = new Set<string>();
  /** By PXE and source: a slow copy that is under way, or its result, until the next plan takes it. */
  const slow = new Map<string, AssetState>();
  let running: Promise<void> | undefined;

  function request(name: string): void {
    dirty.add(name);
    // Not at once: the PXEs of one edit must all be marked first.
    running ??= Promise.resolve().then(drain);
  }

  async function drain(): Promise<void> {
    for (const name of dirty) {
      if (signal.aborted) break;
      dirty.delete(name);
      await planOne(name).catch((error: unknown) => {
        if (!signal.aborted) log.error({ pxe: name, error: messageOf(error) }, 'cannot plan');
      });
    }
    running = undefined;
    if (!signal.aborted) options.rested();
  }

  function resolveFor(name: string, source: AssetSource): Promise<AssetState> {
    const key = JSON.stringify([name, source]);
    const known = slow.get(key);
    if (known !== COPYING) slow.delete(key);
    if (known) return Promise.resolve(known);
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        slow.set(key, COPYING);
        resolve(COPYING);
      }, PATIENCE_MS);
      void options.assets.resolve(source).then((state) => {
        clearTimeout(timer);
        resolve(state);
        if (!slow.has(key)) return;
        slow.set(key, state);
        request(name);
      });
    });
  }

  async function planOne(name: string): Promise<void> {
    const pxe = store.pxes.get(name);
    const before = outcomes.get(name);
    if (!pxe || pxe.deleted) outcomes.delete(name);
    else {
      const outcome = await planPxe({ ...options, resolve: (source) => resolveFor(name, source) }, pxe).catch(
        (error: unknown): PlanOutcome => {
          const problem = {
            reason: 'StoreFailed',
            message: `the plan cannot be stored: ${messageOf(error)}`,
          } as const;
          return { revision: pxe.revision, problem, clashes: [], awaited: [] };
        },
      );
      if (signal.aborted) return;

      outcomes.set(name, outcome);
      const message = outcome.problem?.message;
      if (message && message !== before?.problem?.message) {
        log.warn(
          { pxe: name, revision: pxe.revision, problem: message },
          'cannot plan; the last good plan serves on',
        );
      }
    }
    // What this PXE let go, another may be waiting for.
    if (before?.revision !== pxe?.revision)
      retry((other) => other !== outcomes.get(name) && other.clashes.length > 0);
    options.planned(name);
  }

  function retry(only: (outcome: PlanOutcome) => boolean): void {
    for (const [name, outcome] of outcomes) if (only(outcome)) request(name);
  }

  return {
    request,
    retry,
    outcome: (name) => outcomes.get(name),
    async settled() {
      while (running) await running;
    },
  };
}
