import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { k3sCaHash } from '../../../../agent/site/plan/render/join-token.ts';
import { sha256Of } from '../../../assets/asset-store.ts';
import { tempDir } from '../../../lab/cleanup.ts';
import { issue, type KeyPair } from '../../../lab/pki.ts';
import { local } from '../../../lab/process.ts';

const ofDer = (pem: string) => sha256Of(new X509Certificate(pem).raw);

test("the CA's hash is that of k3s for each shape of bundle", async () => {
  const dir = tempDir('bundles');
  const [oldPair, rootPair, caPair] = await Promise.all(
    ['old', 'root', 'ca'].map((name) => issue(dir, name, `/CN=${name}`)),
  );
  const sign = (name: string, { key }: KeyPair, issuer: KeyPair) =>
    local.run([
      ...['openssl', 'req', '-x509', '-subj', `/CN=${name}`, '-key', key],
      ...['-CA', issuer.cert, '-CAkey', issuer.key],
    ]);
  const [old, root] = [oldPair, rootPair].map(({ cert }) => readFileSync(cert, 'utf8'));
  const ca = await sign('ca', caPair, rootPair);
  const crossSigned = await sign('root', rootPair, oldPair);

  expect(k3sCaHash(ca + root)).toBe(ofDer(root));
  expect(k3sCaHash(ca + crossSigned + old)).toBe(ofDer(old));
  expect(k3sCaHash(ca + root + crossSigned + old)).toBe(ofDer(root));
  expect(k3sCaHash(ca + crossSigned + root + old)).toBe(ofDer(root));
  for (const rootless of [root, root + old, ca + crossSigned])
    expect(k3sCaHash(rootless)).toBe(sha256Of(rootless));
});
