import 'reflect-metadata';
import { createPrivateKey, webcrypto, X509Certificate } from 'node:crypto';
import { mkdirSync, readFileSync, rmdirSync, statSync, writeFileSync } from 'node:fs';
import { X509CertificateGenerator } from '@peculiar/x509';
import { beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import type { Csr } from '../../agent/api/enrolment.ts';
import { eventually } from '../lab/eventually.ts';
import { local } from '../lab/process.ts';
import {
  caKeyOf,
  conditionOf,
  createSite,
  fileWith,
  type Hub,
  type Site,
  startHub,
  startSite,
  workers,
} from './fleet.ts';

const HOUR_MS = 3_600_000;
let hub: Hub;

beforeAll(async () => {
  hub = await startHub();
  await hub.run();
});

const as = (kubeconfig: string, args: string[], stdin?: string) =>
  hub.kubectl([...args, '--kubeconfig', kubeconfig], stdin);
const userIn = (file: string) => parse(readFileSync(file, 'utf8')).users[0].user;
const certificateOf = (site: Site) =>
  new X509Certificate(atob(userIn(site.credential)['client-certificate-data']));
const requestsOf = async (site: string) =>
  (await hub.get('csr')).items.filter(({ spec }: { spec: { username: string } }) =>
    spec.username.includes(`:${site}:`),
  );

/** Replaces the site's certificate with one whose life began and ends at these offsets from now. */
async function age(site: Site, fromMs: number, toMs: number) {
  const algorithm = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
  const caKey = createPrivateKey(readFileSync(caKeyOf(hub))).export({ type: 'pkcs8', format: 'der' });
  const old = certificateOf(site);
  const aged = await X509CertificateGenerator.create({
    subject: old.subject,
    issuer: [{ CN: [{ utf8String: 'lab-ca' }] }],
    notBefore: new Date(Date.now() + fromMs),
    notAfter: new Date(Date.now() + toMs),
    publicKey: old.publicKey.export({ type: 'spki', format: 'der' }),
    signingKey: await webcrypto.subtle.importKey('pkcs8', caKey, algorithm, false, ['sign']),
    signingAlgorithm: algorithm,
  });
  const text = readFileSync(site.credential, 'utf8');
  writeFileSync(
    site.credential,
    text.replace(userIn(site.credential)['client-certificate-data'], btoa(aged.toString('pem'))),
  );
}

const clockOffBy = (ms: number) => ({
  NODE_OPTIONS: `--require ${fileWith(`const { now } = Date; Date.now = () => now() + ${ms};`)}`,
});

describe.concurrent('enrolment', { timeout: 400_000 }, () => {
  test('a site trades its token for a certificate, and renews it at half-life by the clock of the hub', async () => {
    const site = await createSite(hub, 'renewing');
    const bootstrap = readFileSync(site.kubeconfig, 'utf8');
    expect(parse(bootstrap).contexts[0].context.namespace).toBe('renewing');
    const { token } = userIn(site.kubeconfig);
    const { exp, iat } = JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString());
    expect(exp - iat).toBe(24 * 3600);

    await site.start([], clockOffBy(5 * 365 * 24 * HOUR_MS));
    await eventually(() => site.logged('connected') === 1);
    const first = certificateOf(site);
    expect(first.subject).toBe(`CN=${await site.user()}`);
    expect(statSync(site.credential).mode & 0o777).toBe(0o600);
    expect((await site.link()).credentialExpiresAt).toBe(Date.parse(first.validTo));
    expect(readFileSync(site.kubeconfig, 'utf8')).toBe(bootstrap);
    await site.stop();
    expect(await requestsOf('renewing')).toHaveLength(1);

    await age(site, -HOUR_MS, HOUR_MS + 30_000);
    const halfLife = Date.now() + 15_000;
    await site.start([], clockOffBy(-5 * 365 * 24 * HOUR_MS));
    await eventually(() => site.logged('renewed the certificate') === 1);
    expect(Date.now()).toBeGreaterThan(halfLife - 2000);
    expect(certificateOf(site).publicKey.equals(first.publicKey)).toBe(false);
    expect((await site.link()).credentialExpiresAt).toBe(Date.parse(certificateOf(site).validTo));
    expect(await requestsOf('renewing')).toHaveLength(2);
    expect(JSON.stringify(site.logs())).not.toContain(token);
  });

  test('a certificate that expired during a cut is replaced by enrolling again, which keeps the sync state', async () => {
    const site = await startSite(hub, 'expired', { spec: { vars: { a: 'old', b: 'old' } } });
    await site.stop();
    await age(site, -2 * HOUR_MS, -HOUR_MS);
    // A token that the hub no longer takes.
    const { token } = userIn(site.kubeconfig);
    writeFileSync(site.kubeconfig, readFileSync(site.kubeconfig, 'utf8').replace(token, token.slice(0, -8)));
    await site.start();
    await eventually(async () => expect((await site.link()).error).toContain('pxelet hub enroll expired'));
    expect(await site.cli(['status'])).toContain('credential expired');

    // Without a common base, these would be conflicts.
    await site.apply(workers({ vars: { a: 'site', b: 'old' } }));
    await site.atHub.patch({ spec: { vars: { b: 'hub' } } });
    writeFileSync(site.kubeconfig, await hub.cli('enroll', 'expired'));
    await eventually(async () => expect((await site.atHub.pxe()).spec.vars).toEqual({ a: 'site', b: 'hub' }));
  });

  test('a site that cannot store its certificate asks for only one, and a new name leaves the old behind', async () => {
    const site = await createSite(hub, 'cramped');
    const obstacle = `${site.credential}.incoming`;
    mkdirSync(obstacle, { recursive: true });
    await site.start();
    await eventually(async () => expect((await site.link()).error).toContain('EISDIR'));
    rmdirSync(obstacle);
    await site.apply(workers());
    await eventually(() => site.atHub.machine());
    expect(await requestsOf('cramped')).toHaveLength(1);

    await site.stop();
    site.configure({ hub: { site: 'renamed', kubeconfig: fileWith(await hub.cli('enroll', 'renamed')) } });
    await site.start();
    await eventually(async () => conditionOf(await hub.at('renamed').pxe(), 'Ready')?.status === 'True');
    expect((await site.get('inventory')).map(({ namespace }) => namespace)).toEqual(['renamed']);
  });

  test('a revoked site keeps running, and its old credentials stay dead when the name is enrolled again', async () => {
    const site = await startSite(hub, 'revoked');
    const [certificate, token] = [site.credential, site.kubeconfig].map((file) =>
      fileWith(readFileSync(file, 'utf8')),
    );
    await hub.cli('enroll', 'revoked');
    expect(await as(certificate, ['get', 'pxes'])).toContain('workers');

    expect(await hub.cli('revoke', 'revoked')).toBe('site/revoked revoked, 1 PXE released\n');
    await expect(as(certificate, ['get', 'pxes'])).rejects.toThrow('Forbidden');
    await site.atHub.call('DELETE', 'pxes/workers');
    expect(await site.atHub.names('pxes')).toEqual([]);

    const bootstrap = await hub.cli('enroll', 'revoked');
    await expect(as(certificate, ['get', 'pxes'])).rejects.toThrow('Forbidden');
    for (const old of [certificate, token])
      await expect(request(old, 'too-late', `/CN=${await site.user()}`)).rejects.toThrow(
        /Forbidden|Unauthorized|logged in/,
      );
    expect(await site.get('machines')).toHaveLength(1);

    writeFileSync(site.kubeconfig, bootstrap);
    await eventually(() => site.atHub.pxe());
  });

  async function request(
    kubeconfig: string,
    name: string,
    subject: string,
    { openssl = [] as string[], spec = {}, tail = '' } = {},
  ) {
    const pem = await local.run([
      ...'openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout'.split(' '),
      ...[fileWith(''), '-subj', subject, ...openssl],
    ]);
    const usages = ['digital signature', 'client auth'];
    const csr = {
      metadata: { name },
      spec: { request: btoa(pem + tail), signerName: 'kubernetes.io/kube-apiserver-client', usages, ...spec },
    };
    const path = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
    await as(kubeconfig, ['create', '--raw', path, '-f', '-'], JSON.stringify(csr));
    return pem;
  }

  test("a site reaches neither another's namespace nor another's certificate", async () => {
    const [own, other] = await Promise.all([startSite(hub, 'own'), startSite(hub, 'other')]);
    const refused = [
      'get pxes -n other',
      'get pxemachines -A',
      'get lease pxelet -n other',
      'get namespace other',
      'delete pxe workers -n other',
      'patch pxe workers -n other --type merge -p {}',
      'get secrets -n other',
      'create secret generic up -n own',
      'get csr',
      'get pxefleets',
      'get pxerollouts',
    ];
    for (const line of refused)
      await expect(as(own.credential, line.split(' ')), line).rejects.toThrow(/forbidden/i);
    await expect(as(own.kubeconfig, ['get', 'pxes'])).rejects.toThrow('Forbidden');

    const [mine, theirs] = [`/CN=${await own.user()}`, `/CN=${await other.user()}`];
    await request(hub.kubeconfig, 'x-stranger', mine);
    await request(own.credential, 'x-other', theirs);
    await request(own.kubeconfig, 'x-other-by-token', theirs);
    await request(own.credential, 'x-group', `/O=operators${mine}`);
    await request(own.credential, 'x-group-in-rdn', `${mine}+O=operators`, { openssl: ['-multivalue-rdn'] });
    await request(own.credential, 'x-two-names', mine + theirs);
    await request(own.credential, 'x-alt-name', mine, {
      openssl: ['-addext', 'subjectAltName=DNS:hub.example'],
    });
    await request(own.credential, 'x-usages', mine, {
      spec: { usages: ['digital signature', 'client auth', 'server auth'] },
    });
    const pem = await request(own.credential, 'x-own', mine);
    await request(own.credential, 'x-two-blocks', theirs, { tail: pem });

    const verdicts = async () =>
      Object.fromEntries(
        (await hub.get('csr')).items
          .filter(({ metadata }: Csr) => metadata.name.startsWith('x-'))
          .map(({ metadata, status }: Csr) => [
            metadata.name.slice(2),
            status?.certificate ? 'issued' : status?.conditions?.[0].type,
          ]),
      );
    const denied = [
      'other',
      'other-by-token',
      'group',
      'group-in-rdn',
      'two-names',
      'alt-name',
      'usages',
      'two-blocks',
    ];
    const expected = {
      own: 'issued',
      stranger: undefined,
      ...Object.fromEntries(denied.map((name) => [name, 'Denied'])),
    };
    await eventually(async () => expect(await verdicts()).toStrictEqual(expected));
  });

  test('bad input is refused with its cause', async () => {
    const cases: [string[], string, object?][] = [
      [['enroll', 'Store_1'], 'lower-case'],
      [['enroll', 'kube-system'], 'belong to Kubernetes'],
      [['enroll', 'shop', '--ttl', '1m'], 'from 10m to 30d'],
      [['revoke', 'nowhere'], 'the hub has no site nowhere'],
      [['run', '--kubeconfig', fileWith('{}')], 'cannot use the kubeconfig'],
      [['status'], 'cannot use the kubeconfig /absent:/gone', { KUBECONFIG: '/absent:/gone' }],
    ];
    for (const [args, cause, env] of cases)
      expect(await hub.tryCli(args, env)).toMatchObject({
        code: 1,
        stdout: '',
        stderr: expect.stringContaining(cause),
      });

    const site = await createSite(hub, 'mixed-up', {
      kubeconfig: fileWith(await hub.cli('enroll', 'intended')),
    });
    await site.start();
    await eventually(async () =>
      expect((await site.link()).error).toContain('enrols the site intended, but hub.site is mixed-up'),
    );
  });
});
