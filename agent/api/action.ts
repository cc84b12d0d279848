/** What the role `pxelet-operator` allows, and the PXEAction by which its commands ask "hub run" for it. */
import * as z from 'zod';
import { defineCrd } from './crd.ts';
import { CONTROLLER_LEASE } from './lease.ts';
import { LIMITS } from './limits.ts';
import { API_VERSION, GROUP } from './names.ts';
import type { KubeObject } from './object.ts';
import { dnsLabel, dnsName, hostAddress, mac } from './values.ts';

export const ACTIONS = { apiVersion: API_VERSION, kind: 'PXEAction' };

/** An action that "hub run" finds later than this is not carried out: its author has given up, or the hub was restored. */
export const ACTION_TTL_MS = 60_000;

const site = dnsLabel;
const names = z.array(z.string().max(253)).max(LIMITS.machinesPerPxe);
const otherBox = z.boolean().optional();

export const action = z.discriminatedUnion('verb', [
  z.object({ verb: z.literal('confirm'), site, names, pxe: dnsName.optional() }),
  z.object({ verb: z.literal('restart'), site, names: names.min(1) }),
  z.object({ verb: z.literal('replace'), site, name: dnsName, macs: z.array(mac).min(1).max(16), otherBox }),
  // It takes no vars: templates could make an image's URL or a root password of them.
  z.object({
    verb: z.literal('adopt'),
    site,
    mac,
    otherBox,
    name: dnsName.optional(),
    pxe: dnsName.optional(),
    address: hostAddress.optional(),
    role: z.enum(['agent', 'server']).optional(),
  }),
  z.object({ verb: z.enum(['pause', 'resume', 'undo']), rollout: dnsName }),
]);

export type Action = z.output<typeof action>;
export type SiteAction = Extract<Action, { site: string }>;
export type RolloutAction = Exclude<Action, SiteAction>;

/** Whoever may create a PXEAction there may take the action. A rollout belongs to no site. */
export const namespaceOf = (asked: Action | { rollout: string } | { site: string }): string =>
  'site' in asked ? asked.site : (CONTROLLER_LEASE.namespace ?? '');

export const actionSpec = z.strictObject({
  action: z.record(z.string(), z.unknown()).describe('The action and its target.'),
  user: z.string().max(512).describe('The Kubernetes user who requests it.'),
  preview: z
    .string()
    .max(64)
    .describe('The id of the preview that the user saw. If it has changed, nothing is done.'),
});

const actionStatus = z.strictObject({
  phase: z.enum(['Running', 'Done', 'Failed']).describe('The state of the action. Absent until it starts.'),
  message: z.string().optional().describe('Why it has failed.'),
});
export type ActionStatus = z.output<typeof actionStatus>;

export function actionCrd(): KubeObject {
  return defineCrd({
    kind: ACTIONS.kind,
    description:
      'An action of an operator, which "pxelet hub run" carries out. The pxelet command creates it.',
    scope: 'Namespaced',
    spec: actionSpec.describe('The requested action.'),
    status: actionStatus.describe('The result of the action.'),
    statusSubresource: true,
    columns: [
      { name: 'Verb', jsonPath: '.spec.action.verb' },
      { name: 'User', jsonPath: '.spec.user' },
      { name: 'Phase', jsonPath: '.status.phase' },
    ],
  });
}

/** Keeps a user from asking in another's name. */
export function actionPolicy(): KubeObject[] {
  const [apiVersion, name] = ['admissionregistration.k8s.io/v1', 'pxelet-actions'];
  const resourceRules = [
    { apiGroups: [GROUP], apiVersions: ['*'], operations: ['CREATE'], resources: ['pxeactions'] },
  ];
  const validations = [
    {
      expression: 'object.spec.user == request.userInfo.username',
      message: 'spec.user must be the user who creates it',
    },
  ];
  return [
    {
      apiVersion,
      kind: 'ValidatingAdmissionPolicy',
      metadata: { name },
      spec: { matchConstraints: { resourceRules }, validations },
    },
    {
      apiVersion,
      kind: 'ValidatingAdmissionPolicyBinding',
      metadata: { name },
      spec: { policyName: name, validationActions: ['Deny'] },
    },
  ];
}
