/** What commands can ask of the agent. The CLI calls these by name, with these types. */
import type { SecretStatus } from '../../api/status.ts';
import type { BootClient } from '../../api/machine.ts';
import type { PeerName } from '../../api/names.ts';
import type { LoggedOperation } from '../../api/operation-log.ts';
import type { PowerAction } from '../../api/power.ts';
import { type Forecast, forecast } from '../../netboot/offers.ts';
import type { PowerCheck, PowerReport } from '../power.ts';
import type { AssetInfo } from '../../assets/list.ts';
import { type EditCommands, editCommands } from '../../site/edits/commands.ts';
import { confirm } from '../../site/edits/confirm.ts';
import { deletePxe, requirePxe, siteEditor } from '../../site/edits/edits.ts';
import type { EditResult } from '../../site/edits/proposal.ts';
import { forget } from '../../site/edits/machines.ts';
import { resolve } from '../../site/edits/resolve.ts';
import { cancelRetirement, retire } from '../../site/edits/retire.ts';
import { rollback } from '../../site/edits/rollback.ts';
import { checkOpenStore } from '../../site/store/integrity.ts';
import { currentLeases, type Lease } from '../../site/store/leases.ts';
import { isRevoked, REVOKED } from '../../site/peer-state.ts';
import { type HistoryItem, withChanges } from '../../site/status/history.ts';
import { journalOf } from '../../site/status/journal.ts';
import { loggedOperations } from '../../site/operations/operation-log.ts';
import type { Step } from '../../site/store/steps.ts';
import * as views from '../../site/status/views.ts';
import { type DiscoveredView, discoveredViews } from '../../site/status/views.ts';
import type { RunningAgent } from './agent.ts';
import { type AgentStatus, agentStatus, machineRows } from './snapshot.ts';

export interface Operations extends EditCommands {
  status(): Promise<AgentStatus>;
  pxes(): views.PxeView[];
  machines(): views.MachineView[];
  discovered(): DiscoveredView[];
  leases(): Lease[];
  assets(): AssetInfo[];
  inventory(): ReturnType<typeof views.inventoryViews>;
  conflicts(): ReturnType<typeof views.conflictViews>;
  secrets(): SecretStatus[];
  operations(): LoggedOperation[];
  /** The hub has only the last few of a machine's steps. With `all`, it asks the site. */
  steps(machine?: string, all?: boolean): Step[];
  /** At the hub, only the item of `revision` has its spec. */
  history(pxe: string, revision?: number): HistoryItem[];
  forecast(client: BootClient): Forecast;
  bootFileDoubts(): ReturnType<typeof views.bootFileDoubts>;
  checkStore(): { damage: string[] };

  deletePxe(name: string): Promise<EditResult>;
  deleteSecret(name: string): void;
  rollback(pxe: string, revision?: number): Promise<EditResult[]>;
  resolve(pxe: string, take: PeerName | 'site', field?: string): Promise<EditResult[]>;

  confirm(machines: string[], pxe?: string): Promise<EditResult[]>;
  forget(machine: string): void;
  retire(machine: string, erases: boolean): Promise<EditResult[]>;
  cancelRetirement(machine: string): Promise<EditResult[]>;
  journal(machine: string | undefined, lines: number): Promise<string>;
  power(machine: string, action: PowerAction): Promise<PowerReport>;
  checkPower(): Promise<PowerCheck[]>;
}

export function operationsOf(agent: RunningAgent): Operations {
  const { site } = agent;
  const { store } = site;
  const editor = siteEditor(site);
  const edits = editCommands(editor);
  return {
    status: async () => agentStatus(agent, await machineRows(site)),
    pxes: () => views.pxeViews(site),
    machines: () => views.machineViews(site),
    discovered: () => discoveredViews(site),
    leases: () => currentLeases(store.leases, site.clock.now()),
    assets: () => site.assets.list(),
    inventory: () => views.inventoryViews(site),
    conflicts: () => views.conflictViews(site),
    secrets: () => views.secretViews(site),
    operations: () => loggedOperations(site),
    steps: (machine) => site.machines.timeline.recent(machine),
    forecast: (client) => forecast(site, client),
    history: (pxe) => withChanges(store.pxes.history((store.pxes.get(pxe) ?? requirePxe(site, pxe)).name)),
    bootFileDoubts: () => views.bootFileDoubts(site),
    checkStore: () => ({ damage: checkOpenStore(agent.db) }),

    ...edits,
    adopt: (...args) => (isRevoked(site) ? Promise.reject(new Error(REVOKED)) : edits.adopt(...args)),
    confirm: (machines, pxe) => confirm(site, machines, pxe),
    deletePxe: (name) => deletePxe(site, name),
    deleteSecret(name) {
      if (!store.secrets.delete(name))
        throw new Error(`the store has no Secret ${name}: "pxelet get secrets" lists them`);
    },
    rollback: (pxe, revision) => rollback(site, pxe, revision),
    resolve: (pxe, take, field) => resolve(site, pxe, take, field),

    forget: (machine) => forget(site, machine),
    retire: async (machine, erases) => editor.commit(retire(editor.facts, machine, erases)),
    cancelRetirement: async (machine) => editor.commit(cancelRetirement(editor.facts, machine)),
    journal: (machine, lines) => journalOf(site, machine, lines),
    power: (machine, action) => agent.power.act(machine, action),
    checkPower: () => agent.power.check(),
  };
}
