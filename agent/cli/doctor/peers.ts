/** The cluster and the hub, through the agent's own credentials. It only reads and asks. */
import { existsSync } from 'node:fs';
import { CRD_REVISION } from '../../api/crd.ts';
import { parseBootstrapUser } from '../../api/enrolment.ts';
import { API_VERSION, FINALIZER, type PeerName } from '../../api/names.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import { agentRole, drainRole, joinRole } from '../../api/rbac.ts';
import { siteCrds } from '../../api/site-crds.ts';
import { siteRoles } from '../../hub/rbac.ts';
import { connect, type KubeClient, readServerClock } from '../../kube/client.ts';
import { crdRevision } from '../../kube/ensure.ts';
import { isKindNotServed, isStatus, isUnreachable } from '../../kube/errors.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { missingRights } from '../../kube/rights.ts';
import { systemClock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';
import { formatDuration } from '../../lib/units.ts';
import { listed } from '../../lib/words.ts';
import { claimsOf, credentialPath, expiryOf } from '../../peers/hub/credential-file.ts';
import { CLOCK_TOLERANCE_MS, describeSkew, SET_THE_CLOCK } from '../../site/boxes/clock-skew.ts';
import { concernsIn, fault, type Finding, ok, orOk, type Subject, validPxesOf, warning } from './check.ts';
import { checkAdvertised } from './k3s.ts';

interface Peer {
  name: PeerName;
  kubeconfig: string;
  /** What gives the agent a new credential, its rights and the CRDs. */
  renew: string;
  inspect(client: KubeClient): Promise<Finding[]>;
}

const EXPIRY_WARNING_MS = 14 * 86_400_000;

export async function checkCluster(subject: Subject): Promise<Finding[]> {
  const { kubeconfig, namespace } = subject.config.cluster;
  // A store that cannot be read is the finding of another check.
  const specs = (await validPxesOf(subject).catch(() => [])).map(({ spec }) => spec);
  const joins = specs.some(({ k3s }) => k3s);
  const drains = specs.some(
    ({ install, repair, machines }) => install.restart || repair || machines.some(({ restart }) => restart),
  );
  const renew = 'run "pxelet setup" again';
  if (!kubeconfig) {
    if (!joins) return [ok('no cluster is configured')];
    const message = 'a PXE sets spec.k3s, but no cluster is configured to take its join tokens';
    return [fault(message, 'run "pxelet setup" on a k3s server')];
  }
  const roles = [
    ...agentRole(namespace),
    ...(joins ? joinRole(namespace) : []),
    ...(drains ? drainRole(namespace) : []),
  ];
  return checkPeer(subject, {
    name: 'cluster',
    kubeconfig,
    renew,
    inspect: async (client) => [
      ...(await checkRights(client, roles, renew)),
      ...(await checkCrds(client, renew)),
      ...(await checkStrays(client, namespace)),
      ...(joins ? ((await checkAdvertised(client, subject).catch(unlessForbidden)) ?? []) : []),
    ],
  });
}

export async function checkHub(subject: Subject): Promise<Finding[]> {
  const { hub, stateDir } = subject.config;
  if (!hub) return [ok('no hub is configured')];
  const renew = `run "pxelet hub enroll ${hub.site}" at the hub, and "pxelet setup --hub FILE" here`;
  const configured = await loadKubeconfig(hub.kubeconfig).catch(() => undefined);
  const isBootstrap = Boolean(parseBootstrapUser(claimsOf(configured?.user.token).sub));
  const exchanged = isBootstrap && existsSync(credentialPath(stateDir));
  // The first role is bound within the site's namespace.
  const roles = siteRoles().map((role, index) =>
    index ? role : { ...role, metadata: { ...role.metadata, namespace: hub.site } },
  );
  return checkPeer(subject, {
    name: 'hub',
    kubeconfig: exchanged ? credentialPath(stateDir) : hub.kubeconfig,
    renew,
    inspect: async (client) =>
      isBootstrap && !exchanged
        ? [
            warning(
              'the bootstrap token has not been exchanged for a certificate yet',
              'check that the agent runs here, and "pxelet hub run" at the hub',
            ),
          ]
        : [
            ...(await checkRights(client, isBootstrap ? roles : roles.slice(0, 1), renew)),
            ...(await checkCrds(client, renew)),
          ],
  });
}

async function checkPeer(subject: Subject, peer: Peer): Promise<Finding[]> {
  const { name, kubeconfig, renew } = peer;
  let expiresAt: number | undefined;
  try {
    expiresAt = await expiryOf(await loadKubeconfig(kubeconfig));
  } catch (error) {
    return [fault(messageOf(error), renew)];
  }

  const done = new AbortController();
  try {
    const client = await connect(kubeconfig, done.signal);
    const now = (await readServerClock(client, systemClock))();
    const skewMs = Date.now() - now;
    const findings = await peer.inspect(client);
    if (Math.abs(skewMs) > CLOCK_TOLERANCE_MS)
      findings.push(fault(`the clock is ${describeSkew(skewMs)} the ${name}'s`, SET_THE_CLOCK));
    if (expiresAt && expiresAt - now < EXPIRY_WARNING_MS)
      findings.push(
        warning(
          `the credential expires in ${formatDuration(expiresAt - now)}`,
          `unless it renews itself, ${renew}`,
        ),
      );
    // Such as a kubeconfig that root can read, and the agent's user cannot.
    if (findings.length === 0) findings.push(...concernsIn(subject, name));
    return orOk(
      findings,
      `${client.server} accepts the credential; the permissions, the CRDs and the clock are correct`,
    );
  } catch (error) {
    return [refusal(peer, error)];
  } finally {
    done.abort();
  }
}

function refusal({ name, kubeconfig, renew }: Peer, error: unknown): Finding {
  if (isStatus(error, 401, 403)) return fault(`the ${name} refuses the credential in ${kubeconfig}`, renew);
  if (!isUnreachable(error)) throw error;
  const message = `the ${name} cannot be reached: ${messageOf(error)}`;
  if (/not yet valid|has expired/.test(message))
    return fault(message, `unless its certificate is at fault, ${SET_THE_CLOCK}`);
  // A site is meant to live without its uplink.
  return name === 'hub'
    ? warning(message, 'check the uplink; machines boot meanwhile, and edits wait')
    : fault(message, 'see "systemctl status k3s"; machines boot meanwhile, but cannot join');
}

async function checkRights(client: KubeClient, roles: KubeObject[], renew: string): Promise<Finding[]> {
  const missing = await missingRights(client, roles);
  return missing.length > 0 ? [fault(`the agent may not ${listed(missing)}`, renew)] : [];
}

async function checkCrds(client: KubeClient, renew: string): Promise<Finding[]> {
  const findings: Finding[] = [];
  for (const crd of siteCrds()) {
    const { name } = crd.metadata;
    const { kind } = (crd.spec as { names: { kind: string } }).names;
    if (!(await client.resource({ apiVersion: API_VERSION, kind }))) {
      findings.push(fault(`the CRD ${name} is not installed, or does not serve ${API_VERSION}`, renew));
      continue;
    }
    const live = await client.get(refOf(crd)).catch(unlessForbidden);
    const revisions = `the CRD ${name} has revision ${crdRevision(live)}, and this pxelet has ${CRD_REVISION}`;
    if (live && crdRevision(live) < CRD_REVISION) findings.push(fault(revisions, renew));
    if (crdRevision(live) > CRD_REVISION)
      findings.push(warning(revisions, 'upgrade pxelet before a PXE uses a newer field'));
  }
  return findings;
}

/** An agent puts its finalizer on every PXE that it serves. */
async function checkStrays(client: KubeClient, served: string): Promise<Finding[]> {
  const list = await client
    .list({ apiVersion: API_VERSION, kind: 'PXE', metadataOnly: true })
    .catch(unlessForbidden);
  const strays = (list?.items ?? [])
    .map(({ metadata }) => metadata)
    .filter(({ namespace, finalizers }) => namespace !== served && !finalizers?.includes(FINALIZER))
    .map(({ namespace, name }) => `${namespace}/${name}`);
  if (strays.length === 0) return [];
  const message = `no agent serves the namespace of the PXE ${listed(strays)}`;
  return [fault(message, `apply it with "-n ${served}", and delete it where it is`)];
}

/** A missing right, or a missing CRD, has a finding of its own. */
function unlessForbidden(error: unknown): undefined {
  if (isStatus(error, 403) || isKindNotServed(error)) return undefined;
  throw error;
}
