import type { InventoryRow } from '../../api/inventory.ts';
import { type Collection, groupKindOf, type ObjectRef, refOf } from '../../api/object.ts';
import { messageOf } from '../../lib/errors.ts';
import { ApiError, isUnreachable } from '../errors.ts';
import { isWell } from './changes.ts';
import type { ApplierOptions } from './context.ts';
import { identityOf, MANIFESTS } from './desired.ts';
import { labelSelectorOf, provenOwner } from './ownership.ts';

export interface Swept {
  /** The owners that gained rows. Their next reconcile prunes what they do not want. */
  adopted: string[];
  /** Objects of ours whose owner is not known. They are left as they are. */
  orphans: ObjectRef[];
  /** The collections that could not be listed. */
  skipped: Collection[];
}

export interface Sweeper {
  /** Finds the objects that have our labels and our field manager, but no row. */
  sweep: (collections: readonly Collection[], known: (owner: string) => boolean) => Promise<Swept>;
  /** Every collection in which the allow lists let a manifest be. */
  allowedCollections: () => Promise<Collection[]>;
}

export function createSweeper({ client, inventory, namespace, allow, log }: ApplierOptions): Sweeper {
  const reported = new Set<string>();

  /** One forbidden kind or broken aggregated API must not stop the sweep of the others. */
  async function orSkip<T>(what: string, asking: Promise<T>): Promise<T | undefined> {
    try {
      return await asking;
    } catch (error) {
      const isItsOwn = isUnreachable(error) ? await isWell(client, error) : error instanceof ApiError;
      if (!isItsOwn) throw error;
      if (!reported.has(what))
        log.info(
          { what, error: messageOf(error) },
          'cannot list these objects, so the search for orphans skips them',
        );
      reported.add(what);
      return undefined;
    }
  }

  async function rowsIn(collection: Collection): Promise<InventoryRow[]> {
    const labelSelector = labelSelectorOf(namespace);
    const { items } = await client.list({ ...collection, labelSelector, metadataOnly: true });
    return items.flatMap((live) => {
      const owner = provenOwner(live, namespace);
      const ref = refOf(live);
      // The object does not record its group. Assume the manifests, the group that is pruned most cautiously.
      return owner ? { owner, identity: identityOf(ref), ref, group: MANIFESTS, uid: live.metadata.uid } : [];
    });
  }

  return {
    async sweep(collections, known) {
      const keyOf = ({ owner, identity }: InventoryRow): string => `${owner} ${identity}`;
      const found = new Map<string, InventoryRow>();
      const skipped: Collection[] = [];
      for (const collection of collections) {
        const what = `${groupKindOf(collection)} in ${collection.namespace ?? 'the cluster'}`;
        const rows = await orSkip(what, rowsIn(collection));
        if (!rows) skipped.push(collection);
        for (const row of rows ?? []) found.set(keyOf(row), row);
      }
      for (const row of inventory.list()) found.delete(keyOf(row));
      const forgotten = [...found.values()];
      const adopted = new Set(
        [...new Set(forgotten.map(({ owner }) => owner))].filter((owner) => known(owner)),
      );
      inventory.commit(forgotten.filter(({ owner }) => adopted.has(owner)));
      const orphans = forgotten.filter(({ owner }) => !adopted.has(owner)).map(({ ref }) => ref);
      return { adopted: [...adopted], orphans, skipped };
    },

    async allowedCollections() {
      const allKinds = allow.kinds.includes('*');
      const groups = allKinds
        ? await client.groups()
        : allow.kinds.map((kind) => kind.replace(/^[^.]*\.?/, ''));
      const namespaces = allow.namespaces.includes('*')
        ? [undefined]
        : [...new Set([namespace, ...allow.namespaces])];
      const resources = await Promise.all(
        [...new Set(groups)].map((group) => orSkip(`the API group "${group}"`, client.resourcesOf(group))),
      );
      return resources
        .flatMap((served) => served ?? [])
        .filter((resource) => resource.listable && (allKinds || allow.kinds.includes(groupKindOf(resource))))
        .flatMap(({ apiVersion, kind, namespaced }) =>
          (namespaced ? namespaces : [undefined]).map((scope) => ({ apiVersion, kind, namespace: scope })),
        );
    },
  };
}
