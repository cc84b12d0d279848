/** Decides when a machine has received its image. For an installer, that is when an attempt is spent. */
import { messageOf } from '../../lib/errors.ts';
import { imageFiles, imageId } from '../render/plan.ts';
import type { BootContext } from './context.ts';
import { type Decision, decide } from './decision.ts';
import { type Pass, passFor } from './tickets.ts';

export interface Deliveries {
  /** Why the image may not leave under this pass now, if it may not. */
  obstacle(pass: Pass): string | undefined;
  /** A boot starts over, so an earlier fetch of the image's last file no longer counts. */
  restart(pass: Pass): void;
  /** Throws if the file's last byte must not leave. */
  commit(pass: Pass, file: string): void;
}

export function createDeliveries(context: BootContext): Deliveries {
  const { store, lifeCycle, timeline } = context;
  /** By token, for the policy Always, which must boot with a full disk too. */
  const live = new Map<string, Set<string>>();

  /** Asks again, because much can change while a large file is on its way. */
  function renew(pass: Pass): { pass: Pass; decision: Decision } | string {
    const served = context.roster().byName.get(pass.served.machine.name);
    if (!served) return 'it was removed';
    const decision = decide(context, served);
    if (decision.boot === 'disk') return decision.reason;
    const fresh = passFor(context, served, decision);
    if (fresh?.keys.token !== pass.keys.token) return 'its entry has changed';
    return imageId(fresh.plan.assets) === imageId(pass.plan.assets)
      ? { pass: fresh, decision }
      : 'its image has changed';
  }

  const isWhole = ({ plan }: Pass, files: Set<string>): boolean =>
    imageFiles(plan.spec).every(({ name }) => files.has(name));

  function commitLive(pass: Pass, file: string): void {
    const { token } = pass.keys;
    const files = (live.get(token) ?? new Set()).add(file);
    if (!isWhole(pass, files)) return void live.set(token, files);
    live.delete(token);
    try {
      store.deliveries.markBooted(pass.machine.name);
    } catch {
      // The phase is only for show, and is right in memory. Other writes report the disk.
    }
    timeline.add(pass.machine.name, 'booted', 'received its kernel and initrds');
  }

  /** Every file is on record, so that a restart between two of them cannot hide an install. */
  function commitInstaller(pass: Pass, decision: Decision, file: string): void {
    const { token } = pass.keys;
    if (!isWhole(pass, new Set([...store.deliveries.files(token), file]))) store.deliveries.add(token, file);
    else if (decision.boot === 'retry') lifeCycle.retry(decision.grant);
    else lifeCycle.start(pass.served, { seed: pass.seed, token });
  }

  return {
    obstacle(pass) {
      const renewed = renew(pass);
      return typeof renewed === 'string' ? renewed : undefined;
    },
    restart({ plan, keys }) {
      const last = imageFiles(plan.spec).at(-1)?.name ?? '';
      live.get(keys.token)?.delete(last);
      if (store.deliveries.files(keys.token).includes(last)) store.deliveries.remove(keys.token, last);
    },
    commit(pass, file) {
      try {
        const renewed = renew(pass);
        if (typeof renewed === 'string') throw new Error(renewed);
        if (renewed.decision.boot === 'live') commitLive(renewed.pass, file);
        else commitInstaller(renewed.pass, renewed.decision, file);
      } catch (error) {
        timeline.add(
          pass.served.machine.name,
          'refused',
          `the end of ${file} was withheld: ${messageOf(error)}`,
        );
        throw error;
      }
    },
  };
}
