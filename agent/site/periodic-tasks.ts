import { ARCHES } from '../api/platform.ts';
import { messageOf } from '../lib/errors.ts';
import type { Service } from '../lib/service.ts';
import { sleep } from '../lib/wait.ts';
import { isWorthRetrying } from './plan/pxe.ts';
import type { Site } from './site.ts';
import { logOperations } from './operations/operation-log.ts';
import { watchWarnings } from './operations/warnings.ts';
import { nextOpening } from '../api/window.ts';

const TICK_MS = 1000;
const WARNING_TICKS = 5;
const RETRY_TICKS = 30;

/** Imports what the system's packages hold: iPXE, and the installers that a plan or an inspection needs. */
export async function importLoaders({ assets, store, config }: Site): Promise<void> {
  await assets.importSystemIpxe();
  const inspects = config().networks.some(({ unknown }) => unknown === 'inspect');
  const planned = [...store.plans.current().values()].map(({ plan }) => plan.spec.image?.arch);
  for (const arch of ARCHES) if (inspects || planned.includes(arch)) await assets.importInstaller(arch);
}

/** What the site does by the clock: timeouts and stalls, the resync, and another try after a full disk. */
export function periodicTasks(site: Site): Service {
  const { machines, planner, store, log } = site;
  const withNewWarnings = watchWarnings(machines.view);
  let failing = false;

  function tick(): void {
    try {
      machines.tick();
      store.operationLog.flush();
      failing = false;
    } catch (error) {
      if (!failing)
        log.error(
          { error: messageOf(error) },
          'cannot write the store; machines still boot, but no install starts',
        );
      failing = true;
    }
  }

  async function resync(): Promise<void> {
    try {
      await importLoaders(site);
      site.resync();
      store.deliveries.keepBooted((name) => machines.index().byName.has(name));
      store.steps.keepOnly([...machines.index().byName.keys(), ...machines.index().listed.keys()]);
    } catch (error) {
      log.warn({ error: messageOf(error) }, 'the resync failed');
    }
  }

  // Not a task of node-cron: when the clock jumps by years, that stops the process to list each missed run.
  const nextResync = (): number | undefined =>
    nextOpening({ start: site.config().cluster.resync, durationMs: 0 }, site.clock.now());

  return async (signal, ready) => {
    logOperations(site, signal);
    ready();
    site.resync();
    // A schedule loads the time zone data, which must not delay the first boots.
    await sleep(TICK_MS, signal);
    let awaited = nextResync();
    try {
      for (let ticks = 1; !signal.aborted; ticks++) {
        tick();
        const next = nextResync();
        if (next !== awaited) void resync();
        awaited = next;
        if (ticks % WARNING_TICKS === 0) withNewWarnings().forEach((pxe) => site.progress.emit(pxe));
        if (ticks % RETRY_TICKS === 0) planner.retry(isWorthRetrying);
        await sleep(TICK_MS, signal);
      }
    } finally {
      tick();
    }
  };
}
