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

export function createPlanner(options: Options): Planner {
  const { store, log, signal } = options;
  const outcomes = new Map<string, PlanOutcome>();
  const dirty = new Set<string>();
  const copying = new Set<string>();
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
    const waiting: AssetState = { state: 'waiting', reason: 'it is being copied into the store' };
    if (copying.has(key)) return Promise.resolve(waiting);
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        copying.add(key);
        resolve(waiting);
      }, PATIENCE_MS);
      void options.assets.resolve(source).then((state) => {
        clearTimeout(timer);
        resolve(state);
        if (copying.delete(key) && state.state === 'ready') request(name);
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
          return { revision: pxe.revision, problem, clashes: [], awaited: [], sources: [] };
        },
      );
      if (signal.aborted) return;
      // A typo must not throw away a download that has taken days.
      if (outcome.sources.length === 0) outcome.sources = before?.sources ?? [];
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
