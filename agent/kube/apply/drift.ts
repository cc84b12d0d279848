import { setMaxListeners } from 'node:events';
import { type Collection, groupKindOf, type KubeObject, type ObjectRef, refOf } from '../../api/object.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { backoffMs, sleep, untilAborted } from '../../lib/wait.ts';
import type { KubeClient } from '../client.ts';
import { isStatus } from '../errors.ts';
import { watch } from '../watch.ts';
import { identityOf } from './desired.ts';
import { isSelected, labelSelectorOf, provenOwner } from './ownership.ts';

/** All that is kept of a watched object. */
export interface Sighting {
  resourceVersion: string | undefined;
  owner: string | undefined;
  /** Set if we have read this very version in full. */
  liveDigest?: string;
}

/** Tells the watches what a request has shown, so that the watch event for it is not taken for drift. */
export type Saw = (live: KubeObject | undefined, liveDigest?: string) => void;

export interface Drift {
  watch: (collections: readonly Collection[], onDrift: OnDrift, signal: AbortSignal) => Promise<void>;
  listed: () => Promise<void>;
  /** `absent` says only that no object of this name has our labels. */
  peek(ref: ObjectRef, identity: string): Sighting | 'absent' | 'unwatched';
  /** Holds back an object's events during a task, since an event may overtake the answer to its write. */
  during<T>(ref: ObjectRef, task: (saw: Saw) => Promise<T>): Promise<T>;
}

export type OnDrift = (owner: string) => void;

/** One watched collection, by identity. */
interface View {
  current: boolean;
  sightings: Map<string, Sighting>;
  onDrift: OnDrift;
}

const REWATCH = { firstMs: 5000, maxMs: 30 * 60_000 };

export function createDrift(client: KubeClient, namespace: string, log: Log): Drift {
  const views = new Map<string, View>();
  const heldBack = new Map<string, { ref: ObjectRef; latest?: () => void }>();
  const firstLists: Promise<void>[] = [];

  const keyOf = (kind: Collection, scope = ''): string => `${groupKindOf(kind)}/${scope}`;
  const viewOf = (ref: ObjectRef): View | undefined =>
    views.get(keyOf(ref, ref.namespace)) ?? views.get(keyOf(ref));

  function record(view: View, identity: string, live: KubeObject | undefined, liveDigest?: string): void {
    if (!live || !isSelected(live, namespace)) return void view.sightings.delete(identity);
    const { resourceVersion } = live.metadata;
    view.sightings.set(identity, { resourceVersion, owner: provenOwner(live, namespace), liveDigest });
  }

  function observe(view: View, identity: string, live: KubeObject | undefined): void {
    const held = heldBack.get(identity);
    if (held && viewOf(held.ref) === view) return void (held.latest = () => observe(view, identity, live));
    const before = view.sightings.get(identity);
    if (before?.resourceVersion === live?.metadata.resourceVersion) return;
    record(view, identity, live);
    if (!view.current) return;
    for (const owner of new Set([before?.owner, view.sightings.get(identity)?.owner])) {
      if (owner !== undefined) view.onDrift(owner);
    }
  }

  function replace(view: View, items: KubeObject[]): void {
    const listed = new Map(items.map((item) => [identityOf(refOf(item)), item]));
    for (const identity of new Set([...view.sightings.keys(), ...heldBack.keys(), ...listed.keys()])) {
      observe(view, identity, listed.get(identity));
    }
    view.current = true;
  }

  async function follow(
    { apiVersion, kind, namespace: scope }: Collection,
    onDrift: OnDrift,
    settled: () => void,
    signal: AbortSignal,
  ): Promise<void> {
    const labelSelector = labelSelectorOf(namespace);
    const collection = { apiVersion, kind, namespace: scope, labelSelector, metadataOnly: true };
    for (let refusals = 1; !signal.aborted; refusals++) {
      const view: View = { current: false, sightings: new Map(), onDrift };
      views.set(keyOf(collection, scope), view);
      const handlers = {
        listed(items: KubeObject[]): void {
          replace(view, items);
          settled();
        },
        changed: (object: KubeObject) => observe(view, identityOf(refOf(object)), object),
        deleted: (object: KubeObject) => observe(view, identityOf(refOf(object)), undefined),
      };
      try {
        await watch(client, collection, handlers, signal);
      } catch (error) {
        if (!isStatus(error, 403, 404, 405)) throw error;
        const fields = { kind, namespace: scope, error: messageOf(error) };
        if (refusals === 1)
          log.info(fields, 'cannot watch this kind, so its drift is corrected only at each resync');
      } finally {
        view.current = false;
        views.delete(keyOf(collection, scope));
        settled();
      }
      await sleep(backoffMs(refusals, REWATCH), signal);
    }
  }

  return {
    async watch(collections, onDrift, signal) {
      const failed = new AbortController();
      const stop = AbortSignal.any([signal, failed.signal]);
      setMaxListeners(0, stop);
      const distinct = new Map(collections.map((entry) => [keyOf(entry, entry.namespace), entry]));
      const watches = [...distinct.values()].map((collection) => {
        let settled = (): void => {};
        firstLists.push(new Promise((resolve) => (settled = resolve)));
        return follow(collection, onDrift, settled, stop).finally(settled);
      });
      await Promise.all([...watches, untilAborted(stop)]).finally(() => failed.abort());
    },

    listed: async () => void (await Promise.all(firstLists)),

    peek(ref, identity) {
      const view = viewOf(ref);
      return view?.current ? (view.sightings.get(identity) ?? 'absent') : 'unwatched';
    },

    async during(ref, task) {
      const identity = identityOf(ref);
      const held: { ref: ObjectRef; latest?: () => void } = { ref };
      const view = viewOf(ref);
      heldBack.set(identity, held);
      try {
        return await task((live, liveDigest) => {
          if (!view) return;
          const giver = view.sightings.get(identity)?.owner;
          record(view, identity, live, liveDigest);
          const taker = view.sightings.get(identity)?.owner;
          if (giver && taker && giver !== taker) view.onDrift(giver);
        });
      } finally {
        heldBack.delete(identity);
        held.latest?.();
      }
    },
  };
}
