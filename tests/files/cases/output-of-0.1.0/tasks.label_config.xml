<View>
  <Labels name="label" toName="image">
    <Label value="Person" background="#2F6FED"/>
  </Labels>
  <Image name="image" value="$image" zoom="true" zoomControl="true"/>
  <Brush name="brush" toName="image" smart="false"/>
  <KeyPoint name="click" toName="image" smartOnly="true"/>
  <Rectangle name="box" toName="image" smartOnly="true"/>
  <TextArea name="why" toName="image" perRegion="true" placeholder="Why did you change this region? (optional)"/>
  <TextArea name="insightseg" toName="image" maxSubmissions="0"/>
</View>
