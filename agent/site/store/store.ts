import type { Inventory } from '../../api/inventory.ts';
import type { PeerName } from '../../api/names.ts';
import type { AssetStore } from '../../assets/catalog.ts';
import type { Clock } from '../../lib/clock.ts';
import { type AppliedFileStore, appliedFileStore } from './applied-files.ts';
import { assetStore } from './assets.ts';
import type { Database } from './database.ts';
import { type DeliveryStore, deliveryStore } from './deliveries.ts';
import { type DiscoveredStore, discoveredStore } from './discovered.ts';
import { factStore } from './facts.ts';
import { type HardwareStore, hardwareStore } from './hardware.ts';
import { type ImageStore, imageStore } from './images.ts';
import { inventoryStore } from './inventory.ts';
import { type Ledger, storedLedger } from './ledger.ts';
import { type LeaseStore, leaseStore } from './leases.ts';
import { type OperationLog, operationLog } from './operation-log.ts';
import { type PlanStore, planStore } from './plans.ts';
import { type PxeStore, pxeStore } from './pxes.ts';
import { type RivalStore, rivalStore } from './rivals.ts';
import { type SecretStore, secretStore } from './secrets.ts';
import { type StepStore, stepStore } from './steps.ts';
import { type SyncStore, syncStore } from './sync.ts';
import { createTransactions, type Transactions } from './transactions.ts';

/** All that the site keeps on disk, but its assets. */
export interface Store extends Ledger {
  pxes: PxeStore;
  appliedFiles: AppliedFileStore;
  plans: PlanStore;
  images: ImageStore;
  secrets: SecretStore;
  rivals: RivalStore;
  deliveries: DeliveryStore;
  steps: StepStore;
  operationLog: OperationLog;
  discovered: DiscoveredStore;
  hardware: HardwareStore;
  leases: LeaseStore;
  assets: AssetStore;
  sync: Record<PeerName, SyncStore>;
  inventory: Record<PeerName, Inventory>;
  /** The disk took no writes at the start, so this is a copy in memory. */
  readOnly: boolean;
  diskFaults: Transactions['diskFaults'];
  share: Transactions['share'];
  afterCommit: Transactions['afterCommit'];
  onRollback: Transactions['onRollback'];
  onCommit: Transactions['onCommit'];
}

export function createStore(db: Database, clock: Clock): Store {
  const transactions = createTransactions(db);
  const facts = factStore(db, transactions);
  return {
    pxes: pxeStore(db, transactions, clock),
    appliedFiles: appliedFileStore(db),
    plans: planStore(db, transactions),
    images: imageStore(db, transactions),
    secrets: secretStore(db, transactions, facts),
    rivals: rivalStore(facts, transactions),
    ...storedLedger(db, transactions, facts),
    deliveries: deliveryStore(db),
    steps: stepStore(db),
    operationLog: operationLog(db, transactions),
    discovered: discoveredStore(db),
    hardware: hardwareStore(db),
    leases: leaseStore(db, transactions),
    assets: assetStore(db),
    sync: { cluster: syncStore(db, transactions, 'cluster'), hub: syncStore(db, transactions, 'hub') },
    inventory: { cluster: inventoryStore(db, 'cluster'), hub: inventoryStore(db, 'hub') },
    readOnly: db.readonly,
    diskFaults: transactions.diskFaults,
    share: transactions.share,
    afterCommit: transactions.afterCommit,
    onRollback: transactions.onRollback,
    onCommit: transactions.onCommit,
  };
}
