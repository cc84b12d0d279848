import { defineCrd } from './crd.ts';
import { machineSpec, machineStatus } from './machine.ts';
import type { KubeObject } from './object.ts';
import { pxeSpec } from './pxe.ts';
import { SPEC } from './spec.ts';
import { pxeStatus } from './status.ts';

const conditionPath = (type: string, field: string): string =>
  `.status.conditions[?(@.type=="${type}")].${field}`;

/** The CRDs that every peer needs. */
export function siteCrds(): KubeObject[] {
  return [
    defineCrd({
      kind: 'PXE',
      description: 'A group of machines and how they boot.',
      scope: 'Namespaced',
      spec: pxeSpec.describe('The machines, and what they boot. Give boot.kernel or image.source.'),
      shape: SPEC,
      status: pxeStatus.describe("What the site's agent reports."),
      statusSubresource: true,
      columns: [
        { name: 'Ready', jsonPath: conditionPath('Ready', 'status') },
        { name: 'Synced', jsonPath: conditionPath('Synced', 'status') },
        { name: 'Machines', jsonPath: '.status.machines.total', type: 'integer' },
        { name: 'Failed', jsonPath: '.status.machines.failed', type: 'integer' },
        { name: 'Status', jsonPath: conditionPath('Ready', 'message') },
      ],
    }),
    defineCrd({
      kind: 'PXEMachine',
      description: 'A machine as the agent sees it. The agent writes it: edit the PXE instead.',
      scope: 'Namespaced',
      shortNames: ['pxem'],
      spec: machineSpec.describe('What the machine is, and what it would boot.'),
      status: machineStatus.describe('The state of the machine.'),
      // One writer owns both halves, so one write carries both: never a machine without its install record.
      statusSubresource: false,
      columns: [
        { name: 'PXE', jsonPath: '.spec.pxe' },
        { name: 'MAC', jsonPath: '.spec.macs[0]' },
        { name: 'Address', jsonPath: '.spec.address' },
        { name: 'Phase', jsonPath: '.status.phase' },
        { name: 'Next boot', jsonPath: '.status.nextBoot' },
        { name: 'Healthy', jsonPath: conditionPath('Healthy', 'status') },
        { name: 'Last step', jsonPath: '.status.lastStep.message' },
        { name: 'Waiting', jsonPath: '.status.waiting', priority: 1 },
      ],
    }),
  ];
}
